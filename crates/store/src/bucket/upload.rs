//! Writes an object in parts, several at once, with no local copy. A small one takes a single request.

use std::collections::VecDeque;
use std::fmt;
use std::io::{self, ErrorKind, Write};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use bytes::Bytes;
use object_store::multipart::PartId;
use object_store::path::Path as Key;
use object_store::{Attribute, Attributes, GetOptions, PutMultipartOptions};

use super::client::{Client, entry};
use super::errors::describe;
use super::runtime::spawn;
use crate::{PerProcess, Task, UPLOAD_MEMORY, Upload, failure, lock};

const FIRST_PART_BYTES: usize = 8 << 20;
/// An object has at most 10,000 parts, and its size is not known beforehand.
const PARTS_PER_DOUBLING: usize = 1000;
/// How long a run that has failed, and one that is interrupted, waits for its uploads to be aborted.
const ABORT_WAIT: Duration = Duration::from_secs(10);
const LAST_ABORT_WAIT: Duration = Duration::from_secs(1);
/// Metadata with a random value, by which an upload knows its object when the reply to its completion is lost.
const MARK: &str = "protolane-upload";

/// The multipart uploads of this process that are under way.
static UNDER_WAY: PerProcess<Mutex<Vec<Arc<Multipart>>>> = PerProcess::new();

struct Multipart {
    client: Arc<Client>,
    key: Key,
    id: String,
    mark: String,
}

impl Multipart {
    async fn start(client: Arc<Client>, key: Key) -> io::Result<Arc<Self>> {
        let (mark, mut attributes) = (format!("{:032x}", fastrand::u128(..)), Attributes::new());
        if client.uploads.is_some() {
            attributes.insert(Attribute::Metadata(MARK.into()), mark.clone().into());
        }
        let options = PutMultipartOptions::from(attributes);
        let id =
            client.retried(|| client.store.create_multipart_opts(&key, options.clone())).await.map_err(describe)?;
        let multipart = Arc::new(Self { client, key, id, mark });
        lock(UNDER_WAY.get()).push(multipart.clone());
        Ok(multipart)
    }

    async fn put_part(self: Arc<Self>, index: usize, part: Bytes) -> io::Result<PartId> {
        let Self { client, key, id, .. } = &*self;
        client.retried(|| client.store.put_part(key, id, index, part.clone().into())).await.map_err(describe)
    }

    /// Not every store can complete on a condition, so without `replace` this looks just before.
    async fn complete(self: Arc<Self>, parts: Vec<PartId>, size: u64, replace: bool) -> io::Result<()> {
        let Self { client, key, id, mark } = &*self;
        let has_mark = client.uploads.is_some();
        let before = if replace && has_mark { None } else { client.stat(key).await? };
        if before.is_some() && !replace {
            return Err(taken());
        }
        let Err(error) = client.retried(|| client.store.complete_multipart(key, id, parts.clone())).await else {
            return Ok(());
        };
        // An attempt whose reply was lost may have succeeded, and then the next one fails.
        let head = GetOptions { head: true, ..GetOptions::default() };
        let has_landed = client.retried(|| client.store.get_opts(key, head.clone())).await.is_ok_and(|found| {
            if has_mark {
                found.attributes.get(&Attribute::Metadata(MARK.into())).is_some_and(|own| own.as_ref() == mark)
            } else {
                found.meta.size == size && Some(entry(found.meta)) != before
            }
        });
        if has_landed { Ok(()) } else { Err(describe(error)) }
    }

    /// Aborts the other uploads of its key: those of killed runs, and any that was started by a request whose reply
    /// was lost.
    async fn abort_others(self: Arc<Self>) -> io::Result<()> {
        let Self { client, key, .. } = &*self;
        let Some(lister) = &client.uploads else { return Ok(()) };
        for other in lister.list(key.as_ref(), &client.retry).await? {
            if other.key == key.as_ref() {
                client.abort(key, &other.upload_id).await?;
            }
        }
        Ok(())
    }

    fn abort(self: Arc<Self>) -> Task<()> {
        spawn(async move { self.client.abort(&self.key, &self.id).await })
    }

    fn forget(self: &Arc<Self>) {
        lock(UNDER_WAY.get()).retain(|other| !Arc::ptr_eq(other, self));
    }
}

pub(crate) fn abort_own_uploads() {
    let (started, uploads) = (Instant::now(), lock(UNDER_WAY.get()).clone());
    let aborts: Vec<_> = uploads.into_iter().map(Multipart::abort).collect();
    for abort in aborts {
        abort.wait_for(LAST_ABORT_WAIT.saturating_sub(started.elapsed()));
    }
}

fn taken() -> io::Error {
    failure(ErrorKind::AlreadyExists, "the name is taken")
}

pub(super) struct BucketUpload {
    client: Arc<Client>,
    key: Key,
    /// The part that is being filled.
    buffer: Vec<u8>,
    /// From the first full part until it is complete.
    multipart: Option<Arc<Multipart>>,
    sending: VecDeque<Task<PartId>>,
    sent: Vec<PartId>,
    size: u64,
    /// Whether a part was lost, so that the object must never be completed.
    has_failed: bool,
}

impl BucketUpload {
    pub fn new(client: Arc<Client>, key: Key) -> Self {
        let (buffer, sending, sent) = Default::default();
        Self { client, key, buffer, multipart: None, sending, sent, size: 0, has_failed: false }
    }

    fn parts(&self) -> usize {
        self.sent.len() + self.sending.len()
    }

    fn part_bytes(&self) -> usize {
        FIRST_PART_BYTES << (self.parts() / PARTS_PER_DOUBLING).min(9)
    }

    /// Starts sending the buffer, and waits until no more than `most` parts are on their way.
    fn send_part(&mut self, most: usize) -> io::Result<Arc<Multipart>> {
        if std::mem::replace(&mut self.has_failed, true) {
            return Err(failure(ErrorKind::Other, "an earlier part was not written"));
        }
        let multipart = match self.multipart.clone() {
            Some(multipart) => multipart,
            None => spawn(Multipart::start(self.client.clone(), self.key.clone())).wait()?,
        };
        self.multipart = Some(multipart.clone());
        let part = std::mem::take(&mut self.buffer);
        self.sending.push_back(spawn(multipart.clone().put_part(self.parts(), part.into())));
        let excess = self.sending.len().saturating_sub(most);
        for part in self.sending.drain(..excess) {
            self.sent.push(part.wait()?);
        }
        self.has_failed = false;
        Ok(multipart)
    }

    fn put_in_place(mut self, replace: bool) -> io::Result<u64> {
        if self.multipart.is_none() && !self.has_failed {
            let (client, key, content) =
                (self.client.clone(), self.key.clone(), std::mem::take(&mut self.buffer).into());
            let put = async move {
                if replace {
                    client.put(&key, content).await.map(|()| true)
                } else {
                    client.put_new(&key, content).await
                }
            };
            return if spawn(put).wait()? { Ok(self.size) } else { Err(taken()) };
        }
        let multipart = self.send_part(0)?;
        spawn(multipart.clone().complete(std::mem::take(&mut self.sent), self.size, replace)).wait()?;
        multipart.forget();
        self.multipart = None;
        // The object is whole, whether or not the credentials allow this.
        spawn(multipart.abort_others()).wait_for(ABORT_WAIT);
        Ok(self.size)
    }
}

impl Write for BucketUpload {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if bytes.is_empty() {
            return Ok(0);
        }
        // A full part waits for the next byte, so that the last part is never empty.
        if self.buffer.len() == self.part_bytes() {
            self.send_part((UPLOAD_MEMORY / self.part_bytes()).saturating_sub(1).max(1))?;
            self.buffer.reserve_exact(self.part_bytes());
        }
        let count = bytes.len().min(self.part_bytes() - self.buffer.len());
        let wanted = self.buffer.len() + count;
        if wanted > self.buffer.capacity() {
            self.buffer.reserve_exact(wanted.next_power_of_two().min(self.part_bytes()) - self.buffer.len());
        }
        self.buffer.extend_from_slice(&bytes[..count]);
        self.size += count as u64;
        Ok(count)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Upload for BucketUpload {
    fn finish(self: Box<Self>) -> io::Result<u64> {
        self.put_in_place(true)
    }

    fn finish_new(self: Box<Self>) -> io::Result<u64> {
        self.put_in_place(false)
    }
}

impl Drop for BucketUpload {
    fn drop(&mut self) {
        self.sending.clear();
        if let Some(multipart) = self.multipart.take() {
            multipart.clone().abort().wait_for(ABORT_WAIT);
            multipart.forget();
        }
    }
}

impl fmt::Debug for BucketUpload {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "BucketUpload({})", self.key)
    }
}
