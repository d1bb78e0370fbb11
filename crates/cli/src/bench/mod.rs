//! `bench`: the speed of each stage, on records held in memory.

mod files;
mod load;
mod pages;
mod sink;

use std::sync::mpsc::sync_channel;
use std::time::{Duration, Instant};

use arrow_array::{Array, LargeBinaryArray, RecordBatch, StructArray};
use arrow_schema::{Schema, SchemaRef};
use clap::ValueEnum;
use protolane::{Decoder, Device, Encoder, Engine, Gpu, ParquetFile, ParquetOptions, ParquetWriter, ReadOptions};
use serde_json::json;
use sink::MemorySink;

use crate::args::{Bench, Stage};
use crate::{Failure, Outcome, log, print};

/// A stage runs at least this often after its warm-up, and then until it has had this much time.
const LEAST_RUNS: usize = 5;
const LEAST_TIME: Duration = Duration::from_millis(500);
/// About the batches of the row groups that a GPU encodes at once.
const BATCHES_AHEAD: usize = 8;

struct Figure {
    stage: Stage,
    device: Device,
    engine: Engine,
    bytes: usize,
    seconds: f64,
}

pub fn run(args: &Bench) -> Outcome {
    let threads = args.resources.threads.unwrap_or_else(rayon::current_num_threads);
    let _ = rayon::ThreadPoolBuilder::new().num_threads(threads).build_global();
    let gpu = match args.resources.device {
        Device::Gpu(ordinal) => Some(Gpu::open(ordinal)?),
        Device::Auto => Gpu::open(0).ok(),
        _ => None,
    };
    let mut devices = Vec::new();
    if matches!(args.resources.device, Device::Auto | Device::Cpu) {
        devices.push(None);
    }
    if gpu.is_some() {
        devices.push(gpu.as_ref());
    }
    if let [path] = &args.inputs[..]
        && args.mapping.schema.is_none()
        && args.stage.iter().all(|stage| matches!(stage, Stage::Read))
        && files::is_parquet(path)
    {
        let figures = devices.into_iter().map(|gpu| files::read(path, gpu)).collect::<Outcome<Vec<_>>>()?;
        return print(&if args.json { as_json(&figures, threads) } else { as_table(&figures, threads) });
    }
    let builder = args.mapping.required_builder()?.engine(args.resources.engine);
    let records = load::records(args)?;
    let mut figures = Vec::new();
    for gpu in devices {
        let decoder =
            gpu.map_or(builder.clone().device(Device::Cpu), |gpu| builder.clone().gpu(gpu.clone())).build()?;
        let device = gpu.map_or(Device::Cpu, |gpu| Device::Gpu(gpu.ordinal()));
        let options = gpu.map_or(args.parquet.options(), |gpu| args.parquet.options().gpu(gpu.clone()));
        let subject = Subject { decoder, gpu, options, records: &records };
        for &stage in Stage::value_variants().iter().filter(|stage| args.stage.is_empty() || args.stage.contains(stage))
        {
            let mut engine = None;
            let (bytes, seconds) = match stage {
                Stage::Decode => (records.values().len(), subject.decode(args.collect)?),
                Stage::Write => subject.write(args)?,
                Stage::Read => subject.read(args.from_host)?,
                Stage::Convert => (records.values().len(), subject.convert()?),
                Stage::Encode if gpu.is_some() => continue,
                Stage::Encode => match subject.encode(args) {
                    Ok((own, bytes, seconds)) => {
                        engine = Some(own);
                        (bytes, seconds)
                    }
                    // Some options give columns that cannot be encoded, which should not hide the other figures.
                    Err(failure) if args.stage.is_empty() => {
                        log::write_line(&format!("skipped encode: {}", failure.message));
                        continue;
                    }
                    Err(failure) => return Err(failure),
                },
            };
            let engine = engine.unwrap_or(if gpu.is_some() { Engine::Table } else { subject.decoder.engine() });
            figures.push(Figure { stage, device, engine, bytes, seconds });
        }
    }
    print(&if args.json { as_json(&figures, threads) } else { as_table(&figures, threads) })
}

/// What is measured. On a GPU, every allocation, launch and wait is included.
struct Subject<'a> {
    decoder: Decoder,
    gpu: Option<&'a Gpu>,
    options: ParquetOptions,
    records: &'a LargeBinaryArray,
}

impl Subject<'_> {
    /// On a GPU this starts and ends in device memory.
    fn decode(&self, collect: bool) -> Outcome<f64> {
        let Some(gpu) = self.gpu else {
            let kept = |batch: &protolane::Result<_>| collect || batch.is_err();
            return median_seconds(|| {
                self.decoder.decode(self.records)?.filter(kept).collect::<protolane::Result<Vec<_>>>().map(drop)
            });
        };
        let records = gpu.upload(self.records)?;
        median_seconds(|| {
            self.decoder.decode_to_gpu(&records)?.try_for_each(|batch| batch.map(drop))?;
            gpu.synchronize()
        })
    }

    /// The records as columns in host memory, and their Arrow bytes.
    fn decoded(&self) -> Outcome<(Vec<RecordBatch>, usize)> {
        let batches = self.decoder.decode(self.records)?.map(|batch| Ok(self.as_batch(batch?.into_rows())));
        let batches = batches.collect::<protolane::Result<Vec<_>>>()?;
        let bytes = batches
            .iter()
            .flat_map(RecordBatch::columns)
            .map(|column| column.to_data().get_slice_memory_size().unwrap_or(0))
            .sum();
        Ok((batches, bytes))
    }

    /// Gives the Arrow bytes too. On a GPU this starts and ends in device memory, and so writes no footer.
    fn write(&self, args: &Bench) -> Outcome<(usize, f64)> {
        let (on_host, bytes) = self.decoded()?;
        let seconds = match self.gpu {
            Some(gpu) => pages::seconds(gpu.ordinal(), &self.schema(), &on_host, &args.parquet)?,
            None => self.time_file(&self.options, |writer| on_host.iter().try_for_each(|batch| writer.write(batch)))?,
        };
        Ok((bytes, seconds))
    }

    /// Gives the Arrow bytes too. The file is open, and on a GPU is in device memory, unless `from_host` is set.
    fn read(&self, from_host: bool) -> Outcome<(usize, f64)> {
        let ((batches, bytes), mut writer) =
            (self.decoded()?, ParquetWriter::new(Vec::new(), self.schema(), &self.options)?);
        batches.into_iter().try_for_each(|batch| writer.write(&batch))?;
        let stored = bytes::Bytes::from(writer.finish()?);
        let file = ParquetFile::from_bytes(stored.clone())?;
        let file = self.gpu.map_or(Ok(file.clone()), |gpu| file.keep_on(gpu))?;
        let seconds = median_seconds(|| {
            let file = if from_host { ParquetFile::from_bytes(stored.clone())? } else { file.clone() };
            let plan = file.plan(&ReadOptions::default())?;
            let Some(gpu) = self.gpu else { return plan.read().try_for_each(|batch| batch.map(drop)) };
            plan.queue_on(gpu)?.collect::<protolane::Result<Vec<_>>>()?.iter().try_for_each(|batch| batch.wait())
        });
        Ok((bytes, seconds?))
    }

    /// Gives the engine and the protobuf bytes too.
    fn encode(&self, args: &Bench) -> Outcome<(Engine, usize, f64)> {
        let schema = protolane::Schema::from_file_with_includes(
            args.mapping.schema.clone().unwrap_or_default(),
            &args.mapping.includes,
        )?;
        let mut encoder = Encoder::builder(&schema);
        if let Some(name) = &args.mapping.message {
            encoder = encoder.message(name);
        }
        let (encoder, batches, mut bytes) = (encoder.engine(args.resources.engine).build()?, self.decoded()?.0, 0);
        let seconds = median_seconds(|| {
            bytes =
                batches.iter().map(|batch| Ok(encoder.encode(batch)?.values().len())).sum::<protolane::Result<_>>()?;
            protolane::Result::Ok(())
        })?;
        Ok((encoder.engine(), bytes, seconds))
    }

    /// A GPU takes the records from pinned memory, and decoding and writing each have a thread and a stream.
    fn convert(&self) -> Outcome<f64> {
        let Some(gpu) = self.gpu else {
            return self.time_file(&self.options, |writer| {
                for batch in self.decoder.decode(self.records)? {
                    writer.write(&self.as_batch(batch?.into_rows()))?;
                }
                Ok(())
            });
        };
        let records = load::pinned(self.records, gpu.ordinal())?;
        self.time_file(&self.options.clone().gpu(Gpu::open(gpu.ordinal())?), |writer| {
            let mut batches = self.decoder.decode_to_gpu(&records)?;
            let (sender, receiver) = sync_channel(BATCHES_AHEAD);
            std::thread::scope(|scope| {
                scope.spawn(move || batches.all(|batch| sender.send(batch).is_ok()));
                receiver.into_iter().try_for_each(|batch| writer.write_gpu(batch?.rows()))
            })
        })
    }

    /// Makes a whole file in host memory, again and again.
    fn time_file(
        &self,
        options: &ParquetOptions,
        fill: impl Fn(&mut ParquetWriter<&mut MemorySink>) -> protolane::Result<()>,
    ) -> Outcome<f64> {
        let mut sink = MemorySink::default();
        median_seconds(|| {
            sink.len = 0;
            let mut writer = ParquetWriter::new(&mut sink, self.schema(), options)?;
            fill(&mut writer)?;
            writer.finish().map(drop)
        })
    }

    fn schema(&self) -> SchemaRef {
        Schema::new(self.decoder.fields().iter().map(|field| (**field).clone().with_nullable(true)).collect::<Vec<_>>())
            .into()
    }

    fn as_batch(&self, rows: StructArray) -> RecordBatch {
        let columns =
            rows.column_names().into_iter().zip(rows.columns()).map(|(name, column)| (name, column.clone(), true));
        RecordBatch::try_from_iter_with_nullable(columns).unwrap_or_else(|_| RecordBatch::new_empty(self.schema()))
    }
}

fn median_seconds<E>(mut run: impl FnMut() -> Result<(), E>) -> Outcome<f64>
where
    Failure: From<E>,
{
    run()?;
    let mut times: Vec<Duration> = Vec::new();
    while times.len() < LEAST_RUNS || times.iter().sum::<Duration>() < LEAST_TIME {
        let started = Instant::now();
        run()?;
        times.push(started.elapsed());
    }
    times.sort();
    Ok(times[times.len() / 2].as_secs_f64())
}

impl Figure {
    fn stage(&self) -> String {
        self.stage.to_possible_value().map(|value| value.get_name().to_owned()).unwrap_or_default()
    }

    fn gbps(&self) -> f64 {
        self.bytes as f64 / self.seconds / 1e9
    }
}

fn as_json(figures: &[Figure], threads: usize) -> String {
    let objects = figures.iter().map(|figure| {
        json!({
            "stage": figure.stage(),
            "device": figure.device.to_string(),
            "engine": format!("{:?}", figure.engine).to_lowercase(),
            "threads": threads,
            "bytes": figure.bytes,
            "seconds": figure.seconds,
            "gbps": figure.gbps(),
        })
    });
    format!("{:#}\n", objects.collect::<serde_json::Value>())
}

fn as_table(figures: &[Figure], threads: usize) -> String {
    let header = format!("{:<8} {:<6} {:>7} {:>9} {:>10} {:>8}\n", "stage", "device", "threads", "MB", "ms", "GB/s");
    figures.iter().fold(header, |text, figure| {
        let (stage, device, megabytes) = (figure.stage(), figure.device.to_string(), figure.bytes as f64 / 1e6);
        format!(
            "{text}{stage:<8} {device:<6} {threads:>7} {megabytes:>9.1} {:>10.3} {:>8.3}\n",
            figure.seconds * 1e3,
            figure.gbps()
        )
    })
}
