//! Expands a recipe to rows. Most bytes stand for themselves; a few keep lengths right, and make long runs.

use crate::input::varint;

/// The next byte stands for itself.
const ESCAPE: u8 = 0xf1;
/// What follows, up to its `END`, comes after its length.
pub const SIZED: u8 = 0xf5;
/// What follows a count, up to its `END`, comes that many times. Counts from 128 go up in fours.
pub const REPEAT: u8 = 0xf6;
pub const END: u8 = 0xf7;
/// The number of the innermost repetition, as a varint.
pub const COUNTER: u8 = 0xf8;
/// That number modulo 26, as a letter.
pub const LETTER: u8 = 0xf9;
/// Ends a row.
pub const ROW: u8 = 0xfa;
/// A null row.
pub const NULL: u8 = 0xfb;

const MOST_STEPS: usize = 1 << 16;
const MOST_ROWS: usize = 300;
const MOST_DEPTH: usize = 120;

/// The recipe for exactly these bytes.
pub fn literal(bytes: &[u8]) -> Vec<u8> {
    let is_special = |byte| matches!(byte, ESCAPE | SIZED..=NULL);
    let mut recipe = Vec::new();
    for &byte in bytes {
        if is_special(byte) {
            recipe.push(ESCAPE);
        }
        recipe.push(byte);
    }
    recipe
}

/// At least one row.
pub fn expand(mut recipe: &[u8]) -> Vec<Option<Vec<u8>>> {
    let mut state = Expansion::default();
    while !recipe.is_empty() {
        recipe = state.block(recipe, 0, 0);
    }
    state.rows.push(Some(state.row));
    state.rows
}

#[derive(Default)]
struct Expansion {
    rows: Vec<Option<Vec<u8>>>,
    row: Vec<u8>,
    steps: usize,
}

impl Expansion {
    /// Follows `recipe` to its `END`, and gives the rest.
    fn block<'a>(&mut self, mut recipe: &'a [u8], depth: usize, counter: usize) -> &'a [u8] {
        while let Some(&byte) = recipe.split_off_first() {
            self.steps += 1;
            match byte {
                END => break,
                ESCAPE => self.row.extend(recipe.split_off_first()),
                SIZED if depth < MOST_DEPTH => {
                    let start = self.row.len();
                    recipe = self.block(recipe, depth + 1, counter);
                    let start = start.min(self.row.len());
                    self.row.splice(start..start, varint((self.row.len() - start) as u64));
                }
                REPEAT if depth < MOST_DEPTH => {
                    let count = recipe.split_off_first().map_or(0, |&count| usize::from(count));
                    let body = recipe;
                    for counter in 0..(count + 3 * count.saturating_sub(128)).max(1) {
                        recipe = self.block(body, depth + 1, counter);
                        self.steps += 1;
                        if self.steps > MOST_STEPS {
                            break;
                        }
                    }
                }
                COUNTER => self.row.extend(varint(counter as u64)),
                LETTER => self.row.push(b'a' + (counter % 26) as u8),
                ROW | NULL if self.rows.len() >= MOST_ROWS => {}
                ROW => self.rows.push(Some(std::mem::take(&mut self.row))),
                NULL => self.rows.push(None),
                _ => self.row.push(byte),
            }
        }
        recipe
    }
}
