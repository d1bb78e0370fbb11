//! The envelope that an encoder writes.

use crate::{PlanError, Pool};

impl Pool {
    /// What Confluent's serializers put before a message: a magic byte, the schema's id, and the message's indexes.
    pub fn confluent_header(&self, message: Option<&str>, schema_id: u32) -> Result<Vec<u8>, PlanError> {
        let indexes = &self.messages[self.find_root(message)?].indexes;
        let mut header = vec![0];
        header.extend(schema_id.to_be_bytes());
        // A count of zero stands for the file's first message.
        let indexes = if indexes[..] == [0] { &[] } else { &indexes[..] };
        for &number in [indexes.len() as u32].iter().chain(indexes) {
            let mut zigzag = u64::from(number) << 1;
            while zigzag >= 0x80 {
                header.push(zigzag as u8 | 0x80);
                zigzag >>= 7;
            }
            header.push(zigzag as u8);
        }
        Ok(header)
    }
}
