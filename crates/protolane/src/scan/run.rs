//! Puts a scan's source, schemas and sink on the lanes of a runtime.

use std::sync::Arc;
use std::time::Duration;

use arrow_schema::SchemaRef;
use protolane_cuda::DeviceError;
use protolane_io::StopFlag;
use protolane_pipeline::{
    Failure, Flow, Gpus, Job, MemoryPool, Position, Runtime, Sink, Source, Spawner, Totals, Transform,
};

use super::decode::FixedSchema;
use super::devices::{Devices, LateGpu, start_gpus};
use super::envelopes::{EnvelopeReader, Enveloped, Writers};
use super::kept::Kept;
use super::no_schema::NoSchema;
use super::resources::{Purpose, Resources};
use super::routes::Route;
use super::shaping::{PlannedShape, Shaper};
use super::{ScanHandle, Tally};
use crate::error::IntoError;
use crate::{Decoder, Device, Error, ErrorKind, Gpu, Result};

/// How long a caller waits before it looks whether the scan was cancelled.
pub(crate) const PATIENCE: Duration = Duration::from_millis(20);

/// How a scan's records become columns.
pub(super) struct Decoding {
    pub decoder: Decoder,
    /// Says what is wrong with a whole row, its envelope included.
    pub explainer: Decoder,
    /// For rows whose envelopes name their schemas.
    pub reader: Option<EnvelopeReader>,
    /// Judges those envelopes, unless the decoder does.
    pub writers: Option<Writers>,
    pub skips_other_types: bool,
    pub route: Option<Route>,
}

/// All that is settled before it is known where the rows go.
pub(super) struct Setup {
    pub source: Box<dyn Source>,
    /// `None` for tables that are read as they are.
    pub decoding: Option<Decoding>,
    pub kept: Kept,
    pub shape: Option<PlannedShape>,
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

impl Setup {
    /// Has the columns made in the types that Parquet stores, and gives those if they are not the scan's own.
    pub fn shape_for_parquet(&mut self) -> Option<SchemaRef> {
        let planned = self.shape.as_mut()?;
        let (shape, schema) = planned.for_parquet.take()?;
        planned.shape = shape;
        Some(schema)
    }

    /// Opens the GPUs that are asked for. `encoding` is where Parquet pages are encoded, if there are any.
    pub fn devices(&self, purpose: Purpose, encoding: (Device, &[Gpu])) -> Result<Devices> {
        let (mut devices, resources) = (Devices::default(), &self.resources);
        devices.decoding = devices.open(self.device, &self.given_gpus, resources)?;
        devices.encoding = devices.open(encoding.0, encoding.1, resources)?;
        let is_open_to_gpu = self.device == Device::Auto && devices.decoding.is_empty() && self.decoding.is_some();
        if is_open_to_gpu && LateGpu::is_worth_considering(purpose, self.work_bytes, resources) {
            devices.decoding = if devices.encoding.is_empty() { vec![0] } else { devices.encoding.clone() };
        }
        if encoding.0 == Device::Auto {
            devices.encoding = devices.decoding.clone();
        }
        Ok(devices)
    }

    pub fn start<K: Sink>(
        self,
        sink: Arc<K>,
        purpose: Purpose,
        devices: Devices,
        handle: &ScanHandle,
        totals: &Totals,
    ) -> Result<Run> {
        let (resources, gpus) = (&self.resources, Gpus::new(devices.all()));
        let settings = resources.flow_settings(self.decoding.is_some(), devices.decoding.clone(), self.row_limit);
        let chunk_bytes = settings.gpu_chunk_bytes;
        let pool = MemoryPool::new(&resources.budget(purpose, devices.all(), chunk_bytes));
        let runtime = Runtime::start(resources.cores, &gpus, resources.streams_per_gpu(), pool, self.stop.clone());
        let runtime = runtime.map_err(public_error)?;

        let (source, transforms, tally, totals) = (self.source, self.transforms, self.tally, totals.clone());
        let mut programs = vec![&*protolane_cuda::scan::PROGRAM];
        let start_flow: Box<dyn FnOnce(&Spawner) + Send> = match self.decoding {
            Some(Decoding { decoder, explainer, reader, writers, skips_other_types, route }) => {
                programs = if devices.encoding.is_empty() { Purpose::Columns } else { Purpose::Parquet }.programs();
                let writes_on_cpu = purpose == Purpose::Parquet && devices.encoding.is_empty();
                let decoder = if writes_on_cpu { decoder.for_parquet() } else { decoder };
                let shaper = self.shape.map(|PlannedShape { shape, .. }| {
                    programs.extend(protolane_shape::programs());
                    Shaper::new(
                        if writes_on_cpu { shape.with_dictionaries() } else { shape },
                        self.row_limit,
                        chunk_bytes,
                    )
                });
                let mut decoding = FixedSchema::new(decoder, explainer, self.kept, shaper, tally.clone(), chunk_bytes);
                decoding.gives_undecoded = sink.takes_undecoded();
                if let Some(reader) = reader {
                    let enveloped = Enveloped { decoding, reader, writers, skips_other_types, route, tally };
                    let flow = Flow::new(enveloped, transforms, sink, settings, totals);
                    Box::new(move |spawner| flow.start(source, spawner))
                } else {
                    let flow = Flow::new(decoding, transforms, sink, settings, totals);
                    Box::new(move |spawner| flow.start(source, spawner))
                }
            }
            None => {
                programs.extend(protolane_parquet::programs());
                let flow =
                    Flow::new(NoSchema { kept: self.kept, tally, chunk_bytes }, transforms, sink, settings, totals);
                Box::new(move |spawner| flow.start(source, spawner))
            }
        };
        let mut late_gpu = None;
        if devices.opened.is_empty() {
            if devices.has_late_gpu() {
                late_gpu = Some(LateGpu::new(programs, resources));
            }
            start_flow(runtime.spawner());
        } else {
            // The kernels come first, while all other lanes are free to help compile them.
            runtime.spawner().spawn(Job::new(Position::default(), move |lane, _| {
                start_gpus(devices.opened, &programs, lane)?;
                start_flow(lane.spawner());
                Ok(())
            }));
        }
        Ok(Run { runtime, gpus, late_gpu, handle: handle.clone() })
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
    pub runtime: Runtime,
    pub gpus: Arc<Gpus>,
    late_gpu: Option<LateGpu>,
    handle: ScanHandle,
}

impl Run {
    /// For the caller to do now and then: notices that the scan was cancelled, or that a GPU should join it.
    pub fn watch(&mut self) -> Result<()> {
        if let Some(gpu) = self.late_gpu.take_if(|gpu| gpu.is_due(&self.handle)) {
            self.runtime.spawner().spawn(gpu.into_job());
        }
        self.handle.check()
    }

    pub fn wait(&mut self) -> Result<()> {
        loop {
            self.watch()?;
            if let Some(outcome) = self.runtime.wait(PATIENCE) {
                return outcome.map_err(public_error);
            }
        }
    }
}
