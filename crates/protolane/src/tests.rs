//! The public API. These are unit tests only because the emulator is not a public device.

use arrow_array::cast::AsArray;
use arrow_array::types::Int32Type;
use arrow_array::{Array, BinaryArray, StructArray};
use protolane_cuda::Stream;

use crate::*;

fn gpu() -> Gpu {
    Gpu(Stream::for_tests())
}

fn builder(body: &str) -> DecoderBuilder {
    Decoder::builder(&Schema::from_source(&format!("syntax = \"proto3\"; {body}")).unwrap()).message("M")
}

fn on_both_devices(builder: DecoderBuilder) -> [Decoder; 2] {
    [builder.clone().device(Device::Cpu).threads(3), builder.gpu(gpu())].map(|builder| builder.build().unwrap())
}

fn delimited(tag: u8, payload: &[u8]) -> Vec<u8> {
    let length = (0..4).map(|group| (payload.len() >> (7 * group)) as u8 & 0x7f | if group < 3 { 0x80 } else { 0 });
    [tag].into_iter().chain(length).chain(payload.iter().copied()).collect()
}

/// Rows that hold their own number in field 1, and some padding in field 2.
fn numbered(count: i32, padding: usize) -> Vec<Vec<u8>> {
    (0..count).map(|row| [&[0x0d], &row.to_le_bytes()[..], &delimited(0x12, &vec![b'x'; padding])].concat()).collect()
}

const NUMBERED: &str = "message M { sfixed32 row = 1; string padding = 2; }";

fn numbers(batches: impl IntoIterator<Item = StructArray>) -> Vec<i32> {
    batches.into_iter().flat_map(|rows| rows.column(0).as_primitive::<Int32Type>().values().to_vec()).collect()
}

fn decode_all<'a>(decoder: &Decoder, rows: impl Into<Rows<'a>>) -> Vec<StructArray> {
    decoder.decode(rows).unwrap().map(|batch| batch.unwrap().into_rows()).collect()
}

#[test]
fn rows_go_from_either_memory_to_either() {
    let host = BinaryArray::from_iter_values(numbered(100, 3));
    let device = gpu().upload(&host).unwrap();
    for decoder in on_both_devices(builder(NUMBERED)).into_iter().chain([builder(NUMBERED).build().unwrap()]) {
        for rows in [Rows::from(&device), Rows::from(&host)] {
            assert_eq!(numbers(decode_all(&decoder, rows)), (0..100).collect::<Vec<_>>());
            let on_gpu = decoder
                .decode_to_gpu(rows)
                .unwrap()
                .map(|batch| batch.unwrap().rows().to_host().unwrap().as_struct().clone());
            assert_eq!(numbers(on_gpu), (0..100).collect::<Vec<_>>());
        }
        assert_eq!(decoder.decode(&host.slice(0, 0)).unwrap().count(), 0);
    }
}

#[test]
fn one_decoder_serves_many_threads() {
    let rows = BinaryArray::from_iter_values(numbered(400, 10));
    for decoder in on_both_devices(builder(NUMBERED)) {
        std::thread::scope(|scope| {
            for first in [0, 100, 200, 300] {
                let (decoder, part) = (&decoder, rows.slice(first as usize, 100));
                scope.spawn(move || {
                    assert_eq!(numbers(decode_all(decoder, &part)), (first..first + 100).collect::<Vec<_>>())
                });
            }
        });
    }
}

#[test]
fn batches_come_in_order_and_end_at_the_first_bad_row() {
    let mut rows = numbered(3000, 2000);
    [2900, 1700].into_iter().for_each(|row| rows[row].truncate(100));
    let rows = BinaryArray::from_iter_values(rows);
    for decoder in on_both_devices(builder(NUMBERED).gpu_memory(16 << 20)) {
        let mut batches: Vec<_> = decoder.decode(&rows).unwrap().collect();
        let error = batches.pop().unwrap().unwrap_err();
        let bad = error.bad_row().unwrap();
        assert_eq!((error.kind(), bad.row, bad.offset, &*bad.path), (ErrorKind::Data, 1700, 5, "padding"));
        let before = numbers(batches.into_iter().map(|batch| batch.unwrap().into_rows()));
        assert!((1..=1700).contains(&before.len()), "{} rows came before the bad one", before.len());
        assert_eq!(before, Vec::from_iter(0..before.len() as i32));
    }
    for decoder in on_both_devices(builder(NUMBERED).on_error(OnError::Skip)) {
        let batches: Vec<_> = decoder.decode(&rows).unwrap().map(Result::unwrap).collect();
        assert_eq!(batches.iter().flat_map(Batch::bad_rows).collect::<Vec<_>>(), [&1700, &2900]);
        assert_eq!(
            numbers(batches.into_iter().map(Batch::into_rows)),
            (0..3000).filter(|row| ![1700, 2900].contains(row)).collect::<Vec<_>>()
        );
    }
}

#[test]
fn batches_are_sized_by_their_output_and_one_huge_row_is_refused() {
    let fields: String = (1..=2000).map(|number| format!("int64 f{number} = {number};")).collect();
    let builder =
        builder(&format!("message Wide {{ {fields} }} message M {{ sfixed32 row = 1; repeated Wide items = 3; }}"));
    let with_items = |rows: i32, items: usize| {
        BinaryArray::from_iter_values(numbered(rows, 0).into_iter().map(|row| [row, [0x1a, 0].repeat(items)].concat()))
    };
    let decoder = builder.clone().device(Device::Cpu).build().unwrap();
    let batches = decode_all(&decoder, &with_items(40, 1000));
    assert!(batches.iter().all(|batch| batch.len() <= 10), "rows of 2 kB make 16 MB of columns");
    assert_eq!(numbers(batches), (0..40).collect::<Vec<_>>());
    let error = decoder.decode(&with_items(1, 1 << 20)).unwrap().next().unwrap().unwrap_err();
    assert!(error.kind() == ErrorKind::Data && error.to_string().contains("row 0 is too large"), "{error}");
    assert_eq!(error.bad_row().unwrap().row, 0);
    for (on_error, len) in [(OnError::Skip, 0), (OnError::Null, 1)] {
        let decoder = builder.clone().device(Device::Cpu).on_error(on_error).build().unwrap();
        let batch = decoder.decode(&with_items(1, 1 << 20)).unwrap().next().unwrap().unwrap();
        assert_eq!((batch.bad_rows(), batch.rows().len(), batch.rows().null_count()), (&[0][..], len, len));
        batch.rows().to_data().validate_full().unwrap();
    }
}

#[test]
fn decoded_rows_are_written_alike_from_either_memory_on_either_device() {
    let (rows, gpu) = (BinaryArray::from_iter_values(numbered(500, 3)), gpu());
    let decoder = builder(NUMBERED).gpu(gpu.clone()).build().unwrap();
    let on_gpu = decoder.decode_to_gpu(&rows).unwrap().next().unwrap().unwrap().into_rows();
    let on_host = arrow_array::RecordBatch::from(on_gpu.to_host().unwrap().as_struct());
    let plain = ParquetOptions::default().compression(Compression::None).page_rows(64);
    let files = [
        (false, plain.clone()),
        (true, plain.clone()),
        (false, plain.clone().gpu(gpu.clone())),
        (true, plain.gpu(gpu)),
    ]
    .map(|(from_gpu, options)| {
        let mut writer = ParquetWriter::new(Vec::new(), on_host.schema(), &options).unwrap();
        if from_gpu { writer.write_gpu(&on_gpu) } else { writer.write(&on_host) }.unwrap();
        writer.finish().unwrap()
    });
    assert!(files.iter().all(|file| *file == files[0]));
}

#[test]
fn a_scan_on_the_gpu_writes_the_file_that_the_cpu_does() {
    let folder = tempfile::tempdir().unwrap();
    let framed: Vec<u8> = numbered(50, 1).iter().flat_map(|row| delimited(0, row).split_off(1)).chain([1, 7]).collect();
    std::fs::write(folder.path().join("rows.bin"), framed).unwrap();
    let [cpu, gpu] = on_both_devices(builder(NUMBERED).on_error(OnError::Null)).map(|decoder| {
        let path = folder.path().join("rows.parquet");
        let output = Output::new(&path).replace(true).parquet(ParquetOptions::default().compression(Compression::None));
        let stats =
            Scan::builder([folder.path().join("rows.bin")]).decoder(decoder).open().unwrap().write_to(&output).unwrap();
        (std::fs::read(path).unwrap(), stats)
    });
    assert_eq!(cpu.0, gpu.0);
    assert_eq!((cpu.1.device, gpu.1.device, gpu.1.rows, gpu.1.bad_rows), (Device::Cpu, Device::Gpu(0), 51, 1));
}

#[test]
fn a_scan_gives_the_same_rows_and_rejects_on_both_devices() {
    let folder = tempfile::tempdir().unwrap();
    let mut rows = numbered(50, 1);
    rows[7].truncate(3);
    let framed: Vec<u8> = rows.iter().flat_map(|row| delimited(0, row).split_off(1)).collect();
    std::fs::write(folder.path().join("rows.bin"), framed).unwrap();
    let [cpu, gpu] = on_both_devices(builder(NUMBERED).on_error(OnError::Null)).map(|decoder| {
        let rejects = folder.path().join("rejects.jsonl");
        let scan =
            Scan::builder([folder.path().join("rows.bin")]).decoder(decoder).rejects(&rejects).replace_rejects(true);
        let batches: Vec<_> = scan.open().unwrap().map(Result::unwrap).collect();
        (batches, std::fs::read_to_string(rejects).unwrap())
    });
    assert_eq!(cpu, gpu);
    assert_eq!(
        cpu.0[0].column_by_name("_malformed").unwrap().as_boolean().values().set_indices().collect::<Vec<_>>(),
        [7]
    );
    assert!(
        cpu.1.contains(r#""row":7,"file_offset":105,"offset":0,"path":"row""#)
            && cpu.1.ends_with("\"data\":\"DQcA\"}\n"),
        "{}",
        cpu.1
    );
}

#[test]
fn device_arrays_cross_the_c_interface_without_a_copy() {
    let gpu = gpu();
    let lend = |array: GpuArray| {
        let mut slot = [0u64; 16];
        // SAFETY: the slot has the 128 bytes of an `ArrowDeviceArray`, and then holds one of this type.
        unsafe {
            array.export_to(slot.as_mut_ptr().cast()).unwrap();
            let data_type = array.data_type().clone();
            drop(array);
            let taken = GpuArray::import_from(slot.as_mut_ptr().cast(), &data_type, Some(&gpu)).unwrap();
            assert!(GpuArray::import_from(slot.as_mut_ptr().cast(), &data_type, Some(&gpu)).is_err());
            taken
        }
    };
    let host = BinaryArray::from_iter(numbered(50, 3).into_iter().map(Some).chain([None])).slice(7, 44);
    let rows = gpu.upload(&host).unwrap();
    let (address, rows) = (rows.buffers()[1].address(), lend(rows));
    assert_eq!(rows.buffers()[1].address(), address);
    let decoder = builder(NUMBERED).gpu(gpu.clone()).build().unwrap();
    let decoded = lend(decoder.decode_to_gpu(&rows).unwrap().next().unwrap().unwrap().into_rows());
    assert_eq!(decoded.to_host().unwrap().as_struct(), &decode_all(&decoder, &host)[0]);
}

#[test]
fn columns_with_no_data_can_be_given_memory_of_their_own() {
    let builder = builder("message M { sfixed32 row = 1; repeated int32 a = 3; repeated int32 b = 4; int64 c = 5; }");
    let decoder = builder.gpu(gpu()).build().unwrap();
    let rows = BinaryArray::from_iter_values(numbered(50, 0));
    let columns = decoder.decode_to_gpu(&rows).unwrap().next().unwrap().unwrap().into_rows().children();
    let unaliased: Vec<_> = columns.iter().map(|column| column.unaliased().unwrap()).collect();
    let addresses = |columns: &[GpuArray]| -> std::collections::HashSet<u64> {
        columns.iter().map(|column| column.buffers()[0].address()).collect()
    };
    assert!(addresses(&columns).len() < 4, "these columns share no memory");
    assert_eq!(addresses(&unaliased).len(), 4);
    assert_eq!(addresses(&unaliased[..1]), addresses(&columns[..1]), "a column with data is not copied");
    for (column, own) in columns.iter().zip(&unaliased) {
        assert_eq!(&own.to_host().unwrap(), &column.to_host().unwrap());
    }
}

/// A decoder whose GPU has only this much memory.
fn cramped(device: Device, bytes: usize) -> (Decoder, Gpu) {
    let (gpu, builder) = (Gpu(Stream::for_tests().limited(bytes)), builder(NUMBERED).gpu_memory(1 << 30));
    (DecoderBuilder { device, gpu: Some(gpu.clone()), ..builder }.build().unwrap(), gpu)
}

#[test]
fn a_gpu_that_runs_out_of_memory_takes_smaller_batches_and_then_gives_up() {
    let mut rows = numbered(4000, 200);
    let (decoder, _) = cramped(Device::Gpu(0), 600 << 10);
    let batches = decode_all(&decoder, &BinaryArray::from_iter_values(&rows));
    assert!(batches.len() > 2);
    assert_eq!(numbers(batches), Vec::from_iter(0..4000));

    rows[3000] = numbered(3001, 0).remove(3000).into_iter().chain(delimited(0x12, &[b'x'; 1 << 20])).collect();
    let rows = BinaryArray::from_iter_values(&rows);
    let error = decoder.decode(&rows).unwrap().find_map(Result::err).unwrap();
    assert!(error.kind() == ErrorKind::Gpu && error.to_string().contains("no room"), "{error}");

    let (decoder, gpu) = cramped(Device::Auto, 600 << 10);
    let on_gpu = decoder.on_gpu(Some(&gpu)).unwrap();
    let batches: Vec<_> =
        Batches::on_host(decoder.batcher((&rows).into(), Some(on_gpu)).unwrap()).map(Result::unwrap).collect();
    assert_eq!(
        [&batches[0], &batches[batches.len() - 1]].map(|batch| batch.stats().device),
        [Device::Gpu(0), Device::Cpu]
    );
    assert_eq!(numbers(batches.into_iter().map(Batch::into_rows)), Vec::from_iter(0..4000));
}

#[test]
fn scans_on_every_thread_of_the_global_pool_do_not_wait_for_each_other() {
    let (folder, decoder) = (tempfile::tempdir().unwrap(), builder(NUMBERED).build().unwrap());
    let (input, mut framed) = (folder.path().join("in.bin"), Vec::new());
    numbered(5000, 1000)
        .iter()
        .for_each(|row| protolane_io::write_record(Framing::Delimited, row, &mut framed).unwrap());
    std::fs::write(&input, framed).unwrap();
    let rows = rayon::broadcast(|thread| {
        let output = Output::new(folder.path().join(format!("{}.parquet", thread.index())));
        Scan::builder([&input]).decoder(decoder.clone()).open().unwrap().write_to(&output).unwrap().rows
    });
    assert_eq!(rows, vec![5000; rayon::current_num_threads()]);
}

#[test]
fn batches_that_are_uploaded_ahead_can_be_taken_on_a_pool() {
    let decoder = builder(NUMBERED).gpu(gpu()).gpu_memory(2 << 20).threads(1).build().unwrap();
    let batches = decoder.decode(&BinaryArray::from_iter_values(numbered(2000, 500))).unwrap();
    let batches: Vec<_> = decoder.install(|| batches.map(|batch| batch.unwrap().into_rows()).collect()).unwrap();
    assert!(batches.len() > 2);
    assert_eq!(numbers(batches), Vec::from_iter(0..2000));
}
