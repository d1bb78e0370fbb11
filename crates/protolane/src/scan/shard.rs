//! Divides a scan's inputs among workers that do not talk to each other.
//!
//! The inputs are laid end to end by their sizes, and cut into equal parts. So the division depends on nothing but the
//! list of inputs, and a shard shares at most two of them with others.

use std::fmt;
use std::str::FromStr;

use protolane_io::{Input, Share};

use super::ScanBuilder;
use crate::{Error, Result};

/// A cut moves to the edge of a file if that is no further than this share of a shard.
const SLACK: u128 = 16;

/// One of several parts of a scan's rows. Together they have each row once. As text it is `INDEX/COUNT`, such as `0/4`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shard {
    index: u32,
    count: u32,
}

impl Shard {
    /// The shard with this `index`, from 0, among `count`.
    pub fn new(index: u32, count: u32) -> Result<Self> {
        if index >= count {
            return Err(Error::usage(format!("the index counts from 0, so {index} is not one of {count} shards")));
        }
        Ok(Self { index, count })
    }

    /// Its share of each input, where those cannot be divided by size.
    pub(super) fn even_share(self) -> Share {
        Share::new(self.index.into()..u128::from(self.index) + 1, self.count.into())
    }

    /// Gives each input its share, unless one is a pipe.
    pub(super) fn divide(self, inputs: &mut [Input]) {
        if has_pipe(inputs) {
            return;
        }
        // Sizes are multiplied by the count, so that the cuts are whole numbers.
        let count = u128::from(self.count);
        let mut edges = vec![0];
        for input in inputs.iter() {
            edges.push(edges[edges.len() - 1] + u128::from(input.size.unwrap_or(0).max(1)) * count);
        }
        let shard_size = edges[inputs.len()] / count;
        let cut = |index: u32| {
            let exact = u128::from(index) * shard_size;
            let nearest = edges.iter().copied().min_by_key(|edge| edge.abs_diff(exact));
            nearest.filter(|edge| edge.abs_diff(exact) <= shard_size / SLACK).unwrap_or(exact)
        };
        let (start, end) = (cut(self.index), cut(self.index + 1));
        for (input, own) in inputs.iter_mut().zip(edges.windows(2)) {
            input.share = Share::new(start.saturating_sub(own[0])..end.saturating_sub(own[0]), own[1] - own[0]);
        }
    }
}

pub(super) fn has_pipe(inputs: &[Input]) -> bool {
    inputs.iter().any(|input| input.size.is_none())
}

impl FromStr for Shard {
    type Err = String;

    fn from_str(text: &str) -> std::result::Result<Self, String> {
        let numbers = text.split_once('/').and_then(|(index, count)| Some((index.parse().ok()?, count.parse().ok()?)));
        let (index, count) = numbers.ok_or_else(|| format!("`{text}` is not an index and a count, such as 0/4"))?;
        Self::new(index, count).map_err(|error| error.to_string())
    }
}

impl fmt::Display for Shard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.index, self.count)
    }
}

impl ScanBuilder {
    /// Reads only this part of the rows. Scans of the same inputs agree on their columns and on the parts, whatever
    /// their threads, devices and limits on memory.
    ///
    /// A shard opens only its own files, and the first ones where those settle the columns. Of a file that it shares, it
    /// reads its own range of rows if that is Parquet. Otherwise it reads all, and decodes its own rows.
    pub fn shard(mut self, shard: Shard) -> Self {
        self.shard = Some(shard);
        self
    }

    pub(super) fn check_shard(&self, appends: bool) -> Result<()> {
        let refusal = if self.shard.is_none() {
            return Ok(());
        } else if self.reads_topics() {
            "`.shard()` is for files; `.partitions()` divides a topic"
        } else if appends {
            "`.append()` takes whole inputs, so it does not go with `.shard()`"
        } else if self.route.is_some() {
            "{message} takes all rows, so it has no `.shard()`"
        } else {
            return Ok(());
        };
        Err(Error::usage(refusal))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// For each shard, its share of each input.
    fn shares(sizes: &[u64], count: u32) -> Vec<Vec<Share>> {
        let of_shard = |index| {
            let mut inputs: Vec<_> = sizes.iter().map(|&size| Input { size: Some(size), ..Input::default() }).collect();
            Shard { index, count }.divide(&mut inputs);
            inputs.into_iter().map(|input| input.share).collect()
        };
        (0..count).map(of_shard).collect()
    }

    #[test]
    fn each_row_is_in_one_shard() {
        for sizes in [&[0][..], &[1, 0, 0, 1], &[1 << 50], &[5, 1 << 40, 7, 1 << 39, 0], &[1000; 37]] {
            for count in [1, 2, 3, 7, 64] {
                let shards = shares(sizes, count);
                for input in 0..sizes.len() {
                    let own = || shards.iter().map(|shard| &shard[input]);
                    assert!((0..200).all(|row| own().filter(|share| share.has_row(row)).count() == 1));
                    assert!(own().flat_map(|share| share.rows_among(200)).eq(0..200), "{sizes:?} {count}");
                }
            }
        }
    }

    #[test]
    fn files_of_about_one_size_stay_whole() {
        for (index, shard) in shares(&[1000, 1030, 990, 1010, 970, 1000], 3).into_iter().enumerate() {
            for (input, share) in shard.iter().enumerate() {
                assert!(if input / 2 == index { share.is_whole() } else { share.is_empty() });
            }
        }
    }
}
