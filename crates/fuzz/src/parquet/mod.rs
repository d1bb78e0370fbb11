//! The decode index, pages and Snappy. Each target changes one part of a file, and puts its checksums right.

mod forge;
mod index;
mod pages;
mod readers;
mod snappy;
mod tables;

pub use index::Index;
pub use pages::Pages;
pub use snappy::Snappy;
