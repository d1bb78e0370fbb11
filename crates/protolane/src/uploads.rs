//! Sends the next batch of host rows to a GPU, while the last one is decoded.

use std::ops::Range;
use std::sync::mpsc::{Receiver, sync_channel};
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;

use protolane_decode::gpu::{GpuRows, Staged};

use rayon::ThreadPoolBuilder;

use crate::Decoder;
use crate::decoder::OnGpu;

/// For copying pageable memory to pinned blocks.
const MOST_THREADS: usize = 8;

/// The batches that [`GpuDecoder::next_batch`](protolane_decode::gpu::GpuDecoder::next_batch) plans, in order.
///
/// Their memory belongs to another queue, so the work on one must have run before it is dropped.
pub(crate) struct Uploads(Option<(Mutex<Receiver<Upload>>, JoinHandle<()>)>);

type Upload = (Range<usize>, Staged);

impl Uploads {
    /// At any failure it ends early, and leaves the caller to meet that failure in its own upload.
    pub fn start(decoder: &Decoder, on_gpu: &Arc<OnGpu>, rows: &Arc<GpuRows>) -> Self {
        let has_several = || on_gpu.decoder.next_batch(rows, 0).end < rows.len();
        if !rows.need_upload() || rows.is_empty() || !has_several() {
            return Self(None);
        }
        let (on_gpu, rows, (sender, receiver)) = (on_gpu.clone(), rows.clone(), sync_channel(0));
        let threads = decoder.threads().min(MOST_THREADS);
        let send_all = move || {
            let (stream, mut start) = (on_gpu.gpu.0.fork().ok()?, 0);
            // The threads of any other pool could all be waiting for these uploads.
            let pool = ThreadPoolBuilder::new().num_threads(threads).build().ok()?;
            while start < rows.len() {
                let input = on_gpu.decoder.next_batch(&rows, start);
                start = input.end;
                let staged = pool.install(|| rows.stage(&stream, input.clone())).ok()?;
                stream.wait().ok()?;
                sender.send((input, staged)).ok()?;
            }
            Some(())
        };
        let thread = std::thread::Builder::new().name("protolane-upload".into()).spawn(move || _ = send_all());
        Self(thread.ok().map(|thread| (Mutex::new(receiver), thread)))
    }

    /// The next batch, if it is `input`. Otherwise there are no more.
    pub fn take(&mut self, input: &Range<usize>) -> Option<Staged> {
        let next = self.0.as_mut()?.0.get_mut().ok()?.recv().ok().filter(|next| next.0 == *input);
        if next.is_none() {
            self.stop();
        }
        next.map(|next| next.1)
    }

    fn stop(&mut self) {
        if let Some((receiver, thread)) = self.0.take() {
            drop(receiver);
            let _ = thread.join();
        }
    }
}

impl Drop for Uploads {
    fn drop(&mut self) {
        self.stop();
    }
}
