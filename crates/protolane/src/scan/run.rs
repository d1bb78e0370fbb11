//! Puts a scan's source, schemas and sink on the lanes of a runtime.

use std::sync::Arc;
use std::time::Duration;

use arrow_array::RecordBatch;
use protolane_cuda::{DeviceError, Stream};
use protolane_io::{Framing, HeapBlocks, Input, Limits, ReadSettings, RecordSplits, StopFlag};
use protolane_pipeline::{
    Failure, Flow, FlowSettings, Gpus, Job, MemoryPool, Position, Runtime, Sink, Source, Spawner, Totals, Transform,
};
use tracing::info_span;

use super::decode::{FixedSchema, NoSchema};
use super::resources::{Purpose, Resources};
use super::{ScanHandle, Tally, hints};
use crate::error::{IntoError, Public};
use crate::sinks::Delivery;
use crate::sources::{DeliveredSource, RecordSource, TableSource, Tables};
use crate::{Decoder, Device, Error, ErrorKind, Gpu, Result};

/// How long a caller waits before it looks whether the scan was cancelled.
pub(crate) const PATIENCE: Duration = Duration::from_millis(20);

pub(super) enum Inputs {
    Records(Vec<Input>, Option<Framing>, Decoder),
    /// With the decoder of their column of records.
    Tables(Tables, Option<Decoder>),
    /// What is left of an earlier run.
    Delivered(Option<Delivery<RecordBatch>>),
}

/// All that is settled before it is known where the rows go.
pub(super) struct Setup {
    pub inputs: Inputs,
    pub transforms: Vec<Box<dyn Transform>>,
    pub row_limit: Option<u64>,
    /// Where records are decoded or, with no decoder, where Parquet is read.
    pub device: Device,
    /// Those that the caller has opened.
    pub given_gpus: Vec<Gpu>,
    /// How much input is known to come, for the choice of a device.
    pub work_bytes: u64,
    pub resources: Resources,
    pub tally: Arc<Tally>,
    pub stop: StopFlag,
}

/// The GPUs that decode or read, and all that the run uses, which start with those.
pub(super) struct Devices {
    pub decoding: Vec<Stream>,
    pub all: Arc<Gpus>,
}

impl Setup {
    pub fn decoder(&self) -> Option<&Decoder> {
        match &self.inputs {
            Inputs::Records(_, _, decoder) | Inputs::Tables(_, Some(decoder)) => Some(decoder),
            _ => None,
        }
    }

    /// The GPUs that decode or read. Under `auto`, only decoding may repay one.
    pub fn open_gpus(&self, purpose: Purpose) -> Result<Vec<Stream>> {
        let bytes = if self.decoder().is_some() { self.work_bytes } else { 0 };
        self.resources.open_gpus(self.device, &self.given_gpus, purpose, bytes)
    }

    pub fn start<K: Sink>(
        self,
        sink: Arc<K>,
        purpose: Purpose,
        devices: &Devices,
        handle: &ScanHandle,
        totals: &Totals,
    ) -> Result<Run> {
        let decoder = self.decoder().cloned();
        let limits =
            self.resources.read_limits(decoder.is_some(), !devices.decoding.is_empty(), self.row_limit.is_some());
        let budget = self.resources.budget(purpose, devices.all.streams(), limits.chunk)?;
        let (cores, streams) = (self.resources.cores, self.resources.streams_per_gpu());
        let runtime = Runtime::start(cores, &devices.all, streams, MemoryPool::new(&budget), self.stop.clone());
        let runtime = runtime.map_err(public_error)?;

        let ordinals = devices.decoding.iter().map(Stream::device).collect();
        let settings = FlowSettings { chunk_bytes: limits.chunk, gpus: ordinals, row_limit: self.row_limit };
        let source = source(self.inputs, limits, &self.resources, handle, self.stop);
        let (transforms, totals) = (self.transforms, totals.clone());
        let mut programs = vec![&*protolane_cuda::scan::PROGRAM];
        let start_flow: Box<dyn FnOnce(&Spawner) + Send> = match decoder {
            Some(decoder) => {
                programs = purpose.programs();
                let schemas = FixedSchema::new(decoder, &devices.decoding, &budget, self.tally, limits.chunk)?;
                let flow = Flow::new(Arc::new(schemas), transforms, sink, settings, totals);
                Box::new(move |spawner| flow.start(source, spawner))
            }
            None => {
                programs.extend(protolane_parquet::programs());
                let flow = Flow::new(Arc::new(NoSchema(self.tally)), transforms, sink, settings, totals);
                Box::new(move |spawner| flow.start(source, spawner))
            }
        };
        // The kernels come first, while all other lanes are free to help compile them.
        let may_leave_gpu = self.device == Device::Auto;
        runtime.spawner().spawn(Job::new(Position::default(), move |lane, _| {
            for stream in lane.gpus().streams() {
                match info_span!("load kernels").in_scope(|| stream.load(&programs)) {
                    Err(error) if may_leave_gpu => lane.gpus().abandon(&error),
                    outcome => outcome.public()?,
                }
            }
            start_flow(lane.spawner());
            Ok(())
        }));
        Ok(Run { runtime, handle: handle.clone() })
    }
}

fn source(
    inputs: Inputs,
    limits: Limits,
    resources: &Resources,
    handle: &ScanHandle,
    stop: StopFlag,
) -> Box<dyn Source> {
    match inputs {
        Inputs::Records(inputs, framing, decoder) => {
            let own = decoder.clone();
            let validate = Box::new(move |head: &_| hints::validate_framing(&own, head));
            let settings = ReadSettings { framing, validate, limits, progress: handle.progress.clone(), stop };
            let (heap, pinned_bytes) = (HeapBlocks::new(2 * resources.cores), resources.pinned_bytes(limits.chunk));
            Box::new(RecordSource::new(RecordSplits::new(inputs, settings), decoder, heap, pinned_bytes))
        }
        Inputs::Tables(tables, _) => Box::new(TableSource { tables, limits }),
        Inputs::Delivered(rest) => Box::new(DeliveredSource(rest)),
    }
}

pub(super) fn public_error(failure: Failure) -> Error {
    let failure = match failure.downcast::<Error>() {
        Ok(error) => return *error,
        Err(other) => other,
    };
    match failure.downcast::<DeviceError>() {
        Ok(error) => error.into_error(),
        Err(other) => Error::new(ErrorKind::Io, &other).with_source(std::io::Error::other(other)),
    }
}

/// A scan whose lanes are at work. Dropping it stops them, and waits until they have let go of everything.
pub(crate) struct Run {
    runtime: Runtime,
    handle: ScanHandle,
}

impl Run {
    pub fn check_cancelled(&self) -> Result<()> {
        self.handle.check()
    }

    pub fn wait(&self) -> Result<()> {
        loop {
            self.check_cancelled()?;
            if let Some(outcome) = self.runtime.wait(PATIENCE) {
                return outcome.map_err(public_error);
            }
        }
    }
}
