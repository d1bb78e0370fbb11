//! Datasets under faults at every step, and partitions in tiny rounds, on the CPU and on emulated GPUs.

use std::collections::BTreeMap;
use std::io;
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use bytes::Bytes;
use protolane_store::{Entry, Store, Upload};

use super::*;
use crate::dataset::Place;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Fault {
    /// The step does nothing, and nor does any later one. Uploads stay as they are.
    Killed,
    /// The step takes effect, and then the same.
    KilledAfter,
    /// One step fails, as on a full disk.
    Refused,
    /// One step takes effect, and fails.
    LostReply,
    /// Before the step, another run starts and ends.
    Overtaken,
}

/// Counts the steps of a run, and has the fault at one of them.
struct Steps {
    fault: Fault,
    at: usize,
    taken: AtomicUsize,
    other_run: Mutex<Box<dyn FnMut() + Send>>,
}

impl std::fmt::Debug for Steps {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{:?} at step {}", self.fault, self.at)
    }
}

impl Steps {
    fn is_dead(&self) -> bool {
        matches!(self.fault, Fault::Killed | Fault::KilledAfter) && self.taken.load(SeqCst) > self.at
    }

    fn take<T>(&self, step: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
        let failure = Err(io::ErrorKind::StorageFull.into());
        if self.is_dead() {
            return failure;
        }
        if self.taken.fetch_add(1, SeqCst) != self.at {
            return step();
        }
        match self.fault {
            Fault::Killed | Fault::Refused => failure,
            Fault::KilledAfter | Fault::LostReply => step().and(failure),
            Fault::Overtaken => {
                self.other_run.lock().unwrap()();
                step()
            }
        }
    }
}

#[derive(Debug)]
struct Faulty(Arc<dyn Store>, Arc<Steps>);

impl Store for Faulty {
    /// A rename asks for its paths first, so a path that cannot exist makes it fail.
    fn locate(&self, key: &str) -> PathBuf {
        self.1.take(|| Ok(self.0.locate(key))).unwrap_or_else(|_| Path::new("/dev/null").join(key))
    }
    fn list(&self, folder: &str) -> io::Result<Vec<Entry>> {
        self.1.take(|| self.0.list(folder))
    }
    fn stat(&self, key: &str) -> io::Result<Option<Entry>> {
        self.1.take(|| self.0.stat(key))
    }
    fn get(&self, key: &str) -> io::Result<Option<Bytes>> {
        self.1.take(|| self.0.get(key))
    }
    fn read_range(&self, entry: &Entry, range: Range<u64>) -> io::Result<Bytes> {
        self.1.take(|| self.0.read_range(entry, range))
    }
    fn put_new(&self, key: &str, content: Bytes) -> io::Result<bool> {
        self.1.take(|| self.0.put_new(key, content))
    }
    fn create(&self, key: &str) -> io::Result<Box<dyn Upload>> {
        self.1.take(|| Ok(Box::new(FaultyUpload(Some(self.0.create(key)?), self.1.clone())) as Box<dyn Upload>))
    }
    fn delete(&self, keys: &[String]) -> io::Result<()> {
        self.1.take(|| self.0.delete(keys))
    }
    fn abort_uploads(&self, folder: &str, is_abandoned: &dyn Fn(&str) -> bool) -> io::Result<usize> {
        self.1.take(|| self.0.abort_uploads(folder, is_abandoned))
    }
}

#[derive(Debug)]
struct FaultyUpload(Option<Box<dyn Upload>>, Arc<Steps>);

impl Write for FaultyUpload {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.as_mut().unwrap().write(bytes)
    }
    fn flush(&mut self) -> io::Result<()> {
        self.0.as_mut().unwrap().flush()
    }
}

impl Upload for FaultyUpload {
    fn finish(mut self: Box<Self>) -> io::Result<u64> {
        self.1.take(|| self.0.take().unwrap().finish())
    }
    fn finish_new(mut self: Box<Self>) -> io::Result<u64> {
        self.1.take(|| self.0.take().unwrap().finish_new())
    }
}

impl Drop for FaultyUpload {
    fn drop(&mut self) {
        if self.1.is_dead() {
            std::mem::forget(self.0.take());
        }
    }
}

/// All files below a folder, hidden ones too.
fn files_in(folder: &Path) -> Vec<PathBuf> {
    let paths = folder.read_dir().into_iter().flatten().map(|entry| entry.unwrap().path());
    let mut files: Vec<_> = paths.flat_map(|path| if path.is_dir() { files_in(&path) } else { vec![path] }).collect();
    files.sort();
    files
}

/// What a reader that lists the folder finds.
fn visible_numbers(folder: &Path) -> Vec<i32> {
    let parts = files_in(folder).into_iter().filter(|path| path.extension().is_some_and(|own| own == "parquet"));
    let mut all: Vec<i32> = parts.flat_map(|path| numbers_in(&path)).collect();
    all.sort();
    all
}

/// A dataset that grows by ten rows with each input. The fourth of them is bad.
#[derive(Clone)]
struct Growing {
    folder: Arc<TempDir>,
    /// If not, the folder is treated as a bucket is.
    is_local: bool,
}

impl Growing {
    fn new(is_local: bool) -> Self {
        // Thousands of runs would wait long for a disk.
        let folder = Arc::new(tempfile::tempdir_in("/dev/shm").or_else(|_| tempfile::tempdir()).unwrap());
        std::fs::create_dir(folder.path().join("in")).unwrap();
        Self { folder, is_local }
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    fn add_input(&self, number: i32) {
        let bytes = framed(10 * number..10 * number + 10, &[10 * number + 3]);
        std::fs::write(self.path(&format!("in/{number:03}.bin")), bytes).unwrap();
    }

    fn append(&self, steps: Option<Arc<Steps>>) -> Result<Stats> {
        let mut place = Place { is_local: self.is_local, ..Place::new(&self.path("out/"))? };
        if let Some(steps) = steps {
            place.store = Arc::new(Faulty(place.store, steps));
        }
        let mut output = Output::new(self.path("out/")).append(true).partition_by(["bucket(2,row)"]);
        output.place = Some(place);
        let scan = Scan::builder([self.path("in")]).decoder(decoder().on_error(OnError::Skip).build()?).threads(1);
        scan.rejects(self.path("bad.jsonl")).open_for(&output)?.write_to(&output)
    }

    fn assert_has_once(&self, inputs: i32, case: &str) {
        let expected = Vec::from_iter((0..10 * inputs).filter(|row| row % 10 != 3));
        assert_eq!(visible_numbers(&self.path("out")), expected, "{case}");
        assert_eq!(std::fs::read_to_string(self.path("bad.jsonl")).unwrap().lines().count(), inputs as usize, "{case}");
        let report = Dataset::open(self.path("out")).unwrap().to_json();
        assert_eq!(report["rows"], expected.len(), "{case}");
        let files = files_in(&self.path("out"));
        let count = |extension: &str| files.iter().filter(|path| path.extension().unwrap() == extension).count();
        assert_eq!(
            (&report["files"], &report["commits"]),
            (&count("parquet").into(), &count("jsonl").into()),
            "{case}"
        );
        assert_eq!(count("parquet") + count("jsonl") + count("json"), files.len(), "{case}: {files:#?}");
    }
}

#[test]
fn a_fault_at_any_step_leaves_every_row_once_after_a_rerun() {
    use Fault::*;
    for (is_local, earlier) in [(true, 0), (true, 1), (false, 0), (false, 1)] {
        for fault in [Killed, KilledAfter, Refused, LostReply, Overtaken] {
            let mut failures = 0;
            for at in 0.. {
                let dataset = Growing::new(is_local);
                for number in 0..earlier {
                    dataset.add_input(number);
                    dataset.append(None).unwrap();
                }
                dataset.add_input(earlier);
                let other = dataset.clone();
                let other_run =
                    Mutex::new(Box::new(move || drop(other.append(None).unwrap())) as Box<dyn FnMut() + Send>);
                let steps = Arc::new(Steps { fault, at, taken: AtomicUsize::new(0), other_run });
                let case = format!("{steps:?} after {earlier} commits, local: {is_local}");
                match dataset.append(Some(steps.clone())) {
                    Ok(_) => dataset.assert_has_once(earlier + 1, &case),
                    Err(error) => {
                        assert_eq!(error.kind(), ErrorKind::Io, "{case}: {error}");
                        failures += 1;
                    }
                }
                if steps.taken.load(SeqCst) <= at {
                    break;
                }
                if is_local && !visible_numbers(&dataset.path("out")).iter().all(|&row| row < 10 * earlier) {
                    let commits = Dataset::open(dataset.path("out")).unwrap().to_json()["commits"].clone();
                    assert_eq!(commits, earlier + 1, "{case}: rows can be seen before their commit");
                }
                // The rerun has more input every other time.
                let inputs = earlier + 1 + at as i32 % 2;
                for number in earlier + 1..inputs {
                    dataset.add_input(number);
                }
                dataset.append(None).unwrap();
                dataset.assert_has_once(inputs, &case);
            }
            assert!(failures > 5, "{fault:?} made only {failures} runs fail");
        }
    }
}

#[test]
fn seeded_faults_in_a_row_lose_nothing_and_age_adds_no_steps() {
    for (seed, is_local) in [(1, true), (2, false)] {
        let (dataset, mut random) = (Growing::new(is_local), fastrand::Rng::with_seed(seed));
        let steps = |fault, at| {
            Arc::new(Steps { fault, at, taken: AtomicUsize::new(0), other_run: Mutex::new(Box::new(|| ())) })
        };
        for number in 0..100 {
            dataset.add_input(number);
            let fault = random.choice([Fault::Killed, Fault::KilledAfter, Fault::Refused, Fault::LostReply]).unwrap();
            let _ = dataset.append(Some(steps(fault, random.usize(..90))));
        }
        dataset.add_input(100);
        dataset.append(None).unwrap();
        dataset.assert_has_once(101, &format!("seed {seed}"));

        let counted = steps(Fault::Refused, usize::MAX);
        assert_eq!(dataset.append(Some(counted.clone())).unwrap().rows, 0);
        assert!(files_in(&dataset.path("out/_protolane/ledger")).len() > 80);
        assert!(counted.taken.load(SeqCst) < 30, "{} steps", counted.taken.load(SeqCst));
    }
}

#[test]
fn partitions_have_one_file_each_and_keep_their_order_in_any_rounds() {
    let files = Files::new(&[]);
    let write = |key: &str, threads, chunk_bytes, gpus: &[Stream]| {
        let output = Output::new(files.path("out/")).partition_by([key]).parquet(uncompressed()).replace(true);
        let stats = open(files.scan(decoder()).threads(threads), chunk_bytes, gpus).write_to(&output).unwrap();
        assert_eq!(stats.kernel_launches > 0, !gpus.is_empty());
        let mut partitions = BTreeMap::new();
        for path in files_in(&files.path("out")).iter().filter(|path| path.extension().unwrap() == "parquet") {
            assert!(partitions.insert(path.parent().unwrap().to_owned(), numbers_in(path)).is_none(), "{path:?}");
        }
        partitions
    };
    for key in ["bucket(3,row)", "bucket(100,row)"] {
        let expected = write(key, 1, 1 << 20, &[]);
        assert!(expected.values().all(|rows| rows.is_sorted()));
        assert_eq!(visible_numbers(&files.path("out")), Vec::from_iter(0..ROWS));
        assert_eq!(write(key, 5, CHUNK_BYTES, &[]), expected);
        assert_eq!(write(key, 2, 2000, &[]), expected);
        if expected.len() == 3 {
            assert_eq!(write(key, 2, 20_000, &[Stream::for_tests()]), expected);
            assert_eq!(write(key, 3, 1500, &emulated(2, 5)), expected);
        }
    }
}

#[test]
fn wide_rows_that_wait_as_records_keep_their_order_and_their_kept_columns() {
    let unused: String = (3..70).map(|number| format!("int32 f{number} = {number};")).collect();
    let source = format!(r#"syntax = "proto3"; message M {{ sfixed32 row = 1; string padding = 2; {unused} }}"#);
    let (schema, files) = (Schema::from_source(&source).unwrap(), Files::new(&[5, 6, 700, 1199]));
    let write = |decoder: DecoderBuilder, threads, chunk_bytes| {
        let output = Output::new(files.path("out/")).partition_by(["bucket(7,row)"]).replace(true);
        let scan = files.scan(decoder.device(Device::Cpu).on_error(OnError::Null)).keep(["_file", "_row"]);
        let stats = open(scan.threads(threads), chunk_bytes, &[]).write_to(&output).unwrap();
        assert_eq!((stats.rows, stats.bad_rows), (ROWS as u64, 4));
        let read = |path: PathBuf| {
            let scan = Scan::builder([path]).keep(["_file", "_row", "row", "padding", "_malformed"]).open().unwrap();
            let (schema, batches) = (scan.schema(), scan.collect::<Result<Vec<_>>>().unwrap());
            arrow_select::concat::concat_batches(&schema, &batches).unwrap().columns().to_vec()
        };
        let parts = files_in(&output.path).into_iter().filter(|path| path.extension().unwrap() == "parquet");
        parts.map(read).collect::<Vec<_>>()
    };
    // Narrow rows wait as columns. So does a table of one row, as some are in the smallest chunks.
    let expected = write(decoder(), 1, 1 << 20);
    assert_eq!(expected.len(), 8);
    for (threads, chunk_bytes) in [(1, 1 << 20), (2, 4000), (5, CHUNK_BYTES)] {
        assert_eq!(write(Decoder::builder(&schema), threads, chunk_bytes), expected);
    }
}

#[test]
fn a_gpu_follows_nested_columns_as_the_cpu_does() {
    const SCHEMAS: [&str; 2] = [
        "message M { int32 a = 1; repeated N items = 2; string gone = 3; } message N { int32 x = 1; bytes y = 2; }",
        "message M { repeated N things = 2; int32 b = 1; } message N { int32 z = 3; int32 x = 1; }",
    ];
    let write = |gpus: &[Stream], partition_by: &[&str]| {
        let folder = tempfile::tempdir().unwrap();
        let output = Output::new(folder.path().join("out/")).append(true).partition_by(partition_by.iter().copied());
        for (index, source) in SCHEMAS.iter().enumerate() {
            let (input, mut bytes) = (folder.path().join(format!("{index}.bin")), Vec::new());
            for row in 0..50 {
                let record = [0x08, row % 3, 0x12, 4, 0x08, row, 0x18, 7, 0x12, 0];
                write_record(Framing::Delimited, &record[..[2, 8, 10][usize::from(row) / 7 % 3]], &mut bytes).unwrap();
            }
            std::fs::write(&input, bytes).unwrap();
            let schema = Schema::from_source(&format!("syntax = \"proto3\"; {source}")).unwrap();
            let decoder = Decoder::builder(&schema).message("M").device(Device::Cpu).build().unwrap();
            let scan = Scan::builder([input]).decoder(decoder).open_for(&output).unwrap();
            assert_eq!(
                with_chunks(scan, 1 << 20, gpus).write_to(&output).unwrap().kernel_launches > 0,
                !gpus.is_empty()
            );
        }
        let parts = files_in(&output.path).into_iter().filter(|path| path.extension().unwrap() == "parquet");
        parts.flat_map(|path| Scan::builder([path]).open().unwrap()).collect::<Result<Vec<_>>>().unwrap()
    };
    for partition_by in [&[][..], &["a"]] {
        let expected = write(&[], partition_by);
        assert_eq!(expected.iter().map(RecordBatch::num_rows).sum::<usize>(), 100);
        assert_eq!(write(&[Stream::for_tests()], partition_by), expected);
    }
}

#[test]
fn appending_needs_a_scan_that_was_opened_for_it() {
    let files = Files::new(&[]);
    let output = Output::new(files.path("out/")).append(true);
    let error = files.scan(decoder()).open().unwrap().write_to(&output).unwrap_err();
    assert!(error.to_string().contains("open_for"), "{error}");
    let mut scan = files.scan(decoder()).open_for(&output).unwrap();
    scan.next().unwrap().unwrap();
    assert_eq!(scan.write_to(&output).unwrap_err().kind(), ErrorKind::Usage);
    assert!(!files.path("out").exists());
}
