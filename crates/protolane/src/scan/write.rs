//! Writes a scan's rows to a file, while the next ones are decoded.

use std::sync::mpsc::{channel, sync_channel};
use std::time::{Duration, Instant};

use protolane_parquet::Workers;

use super::{Scan, builder, install};
use crate::decoder::Job;
use crate::error::IntoError;
use crate::memory::MemoryLimit;
use crate::output::{Sink, Table};
use crate::{Decoder, Device, Output, Result, Stats};

/// How much may wait for a sink that has a thread of its own.
struct Backlog {
    tables: usize,
    host_bytes: usize,
}

impl Scan {
    /// Writes all rows to a file, which appears under its name only when it is complete.
    pub fn write_to(mut self, output: &Output) -> Result<Stats> {
        builder::refuse_if_taken(output.path(), &self.taken)?;
        if let Some(decoder) = self.decoder.as_ref().filter(|_| self.gpu.is_none() && output.suits_gpu()) {
            self.gpu = decoder.gpu_for(Job::Convert, self.work_bytes)?;
        }
        let threads = self.decoder.as_ref().map_or_else(rayon::current_num_threads, Decoder::threads);
        let is_beside_pool = threads > 1 && rayon::current_thread_index().is_none();
        let has_all_cores = std::thread::available_parallelism().is_ok_and(|cores| threads >= cores.get());
        let workers = match (is_beside_pool, has_all_cores && self.limits.memory.is_none()) {
            (true, true) => Workers::Own(threads),
            (true, false) => Workers::Shared(self.decoder.as_ref().and_then(|decoder| decoder.0.pool.clone())),
            (false, _) => Workers::Current,
        };
        let gpu = self.gpu.as_ref().map(|on_gpu| &on_gpu.gpu).or(self.reading.as_ref());
        let mut sink = output.create(self.schema(), gpu, workers, self.limits.memory.map(MemoryLimit))?;
        // A thread that waits for the background must stay out of its pool.
        let is_in_background = is_beside_pool && sink.is_parquet();
        let (stream, pool_owner) = (sink.stream.clone(), self.decoder.clone().filter(|_| !is_in_background));
        let backlog = self.backlog(&sink, threads);
        self.keeps_on_device = stream.is_some();

        self.stats.write_time = self.fill(&mut sink, backlog, pool_owner.as_ref())?;
        let started = Instant::now();
        let (file, is_on_gpu) = install(pool_owner.as_ref(), || sink.finish())?;
        self.handle.check()?;
        // The rejects go first: an output without them would have lost rows.
        self.commit_rejects()?;
        self.stats.output_bytes = file.commit().map_err(IntoError::into_error)?;
        self.stats.write_time += started.elapsed();
        if let Some(stream) = stream {
            self.has_left_gpu |= !is_on_gpu;
            self.stats.device = Device::Gpu(stream.device());
            self.stats.kernel_launches += stream.usage().launches;
            self.stats.host_waits += stream.usage().waits;
        }
        Ok(self.stats())
    }

    fn backlog(&self, sink: &Sink, threads: usize) -> Option<Backlog> {
        const MOST_TABLES_ON_GPU: usize = 4;
        const DEVICE_BYTES_PER_TABLE: usize = 16 << 30;
        const MOST_TABLES: usize = 1 << 10;
        const BYTES_PER_THREAD: usize = 16 << 20;
        let tables = match &sink.stream {
            _ if rayon::current_thread_index().is_some() => return None,
            Some(stream) => MOST_TABLES_ON_GPU.min(stream.total_memory() / DEVICE_BYTES_PER_TABLE),
            None if threads > 1 && self.limits.memory.is_none() => MOST_TABLES,
            None => return None,
        };
        Some(Backlog { tables, host_bytes: threads * BYTES_PER_THREAD })
    }

    /// Gives the time that the writing took.
    fn fill(&mut self, sink: &mut Sink, backlog: Option<Backlog>, pool_owner: Option<&Decoder>) -> Result<Duration> {
        let mut write = move |table| {
            let started = Instant::now();
            install(pool_owner, || sink.write(table)).map(|()| started.elapsed())
        };
        let mut tables = std::iter::from_fn(|| self.next_table().transpose());
        let Some(backlog) = backlog else {
            return tables.map(|table| write(table?)).sum();
        };
        let ((sender, receiver), (freeing, freed)) = (sync_channel(backlog.tables), channel());
        std::thread::scope(|scope| {
            let take = move |(table, bytes)| write(table).inspect(|_| _ = freeing.send(bytes));
            let writer = scope.spawn(move || receiver.into_iter().map(take).sum::<Result<Duration>>());
            let mut waiting_bytes = 0;
            // This fails only after the writer has, and its error is the one to give.
            let mut send = |table: Table| {
                while waiting_bytes > backlog.host_bytes {
                    waiting_bytes -= freed.recv().ok()?;
                }
                let bytes = table.host_bytes();
                waiting_bytes = waiting_bytes + bytes - freed.try_iter().sum::<usize>();
                sender.send((table, bytes)).ok()
            };
            let decoded = tables.find_map(|table| table.map(|table| send(table).is_none().then_some(())).transpose());
            drop(sender);
            let written = writer.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?;
            decoded.unwrap_or(Ok(())).map(|()| written)
        })
    }
}
