//! The methods of `dev.protolane.Native`. That class is not public, and its callers keep these rules: a handle is used
//! only until it is freed, and an address is that of the named struct of Arrow's C interfaces.

#![expect(non_snake_case, reason = "the methods have Java's names")]

mod call;
mod spark;

use std::ffi::c_void;
use std::path::PathBuf;
use std::time::Instant;

use arrow_array::cast::AsArray;
use arrow_array::ffi::{FFI_ArrowArray, FFI_ArrowSchema, from_ffi};
use arrow_array::{Array, ArrayRef, make_array, new_empty_array};
use arrow_schema::DataType;
use call::{Failure, Outcome, call, options, schema, string, strings, with_java_names};
use jni::JNIEnv;
use jni::objects::{JByteArray, JClass, JLongArray, JObjectArray, JString};
use protolane::{Decoder, Gpu, GpuArray, Schema};
use protolane_alloc::LowMemoryMode;
use protolane_encode::SparkEncoder;
use protolane_plan::Pool;
use spark::BufferReader;

#[global_allocator]
static ALLOCATOR: protolane_alloc::Allocator = protolane_alloc::Allocator;

/// A call gives one vector, so rows that are decoded as one batch need no second copy.
const BATCH_BYTES: usize = 64 << 20;

/// Gives a value to Java.
fn handle<T>(value: T) -> i64 {
    Box::into_raw(Box::new(value)) as i64
}

/// # Safety
/// `handle` must be a live one for a `T`.
unsafe fn borrow<'a, T>(handle: i64) -> &'a T {
    // SAFETY: by this function's contract.
    unsafe { &*(handle as *const T) }
}

/// # Safety
/// The addresses must be those of a valid `ArrowArray`, which this takes over, and of its `ArrowSchema`.
unsafe fn import(array: i64, schema: i64) -> Outcome<ArrayRef> {
    // SAFETY: by this function's contract.
    Ok(make_array(unsafe { from_ffi(FFI_ArrowArray::from_raw(array as *mut _), borrow(schema)) }?))
}

/// # Safety
/// `out` must have room for an `ArrowArray`.
unsafe fn export(array: &dyn Array, out: i64) {
    // SAFETY: by this function's contract.
    unsafe { (out as *mut FFI_ArrowArray).write(FFI_ArrowArray::new(&array.to_data())) }
}

fn row_type(decoder: &Decoder) -> DataType {
    DataType::Struct(decoder.fields().clone())
}

fn decode_to_one_array(decoder: &Decoder, rows: &dyn Array) -> Outcome<ArrayRef> {
    let batches = decoder.decode(rows)?.map(|batch| Ok(batch?.into_rows())).collect::<Outcome<Vec<_>>>()?;
    match &batches.iter().map(|batch| batch as &dyn Array).collect::<Vec<_>>()[..] {
        [] => Ok(new_empty_array(&row_type(decoder))),
        batches => arrow_select::concat::concat(batches)
            .map_err(|error| Failure::other(format!("{error}; decode fewer rows at a time"))),
    }
}

/// Defines each method under the name that the JVM looks for. Its body may use `unsafe` by the rules above.
macro_rules! methods {
    ($(fn $name:ident($env:pat $(, $argument:ident: $type:ty)*) -> $result:ty $body:block)+) => {$(
        #[unsafe(export_name = concat!("Java_dev_protolane_Native_", stringify!($name)))]
        unsafe extern "system" fn $name<'j>(env: JNIEnv<'j>, _: JClass<'j> $(, $argument: $type)*) -> $result {
            call(env, |$env| $body)
        }
    )+};
}

methods! {
    fn compile(env, path: JString, includes: JObjectArray) -> JByteArray<'j> {
        let schema = Schema::from_file_with_includes(string(env, &path)?, strings(env, &includes)?)?;
        Ok(env.byte_array_from_slice(schema.descriptor_set())?)
    }

    fn open(env, descriptor_set: JByteArray, names_and_values: JObjectArray, gpu_memory: i64) -> i64 {
        let options = options(env, &names_and_values)?;
        let mut builder = options.decoder_builder(&schema(env, &descriptor_set, &options)?).batch_bytes(BATCH_BYTES);
        if gpu_memory > 0 {
            builder = builder.gpu_memory(gpu_memory as usize);
        }
        Ok(handle(builder.build()?))
    }

    fn close(_, decoder: i64) -> () {
        // SAFETY: the handle is live, and is not used again.
        drop(unsafe { Box::from_raw(decoder as *mut Decoder) });
        Ok(())
    }

    fn describe(_, decoder: i64, out: i64) -> () {
        // SAFETY: the handle is live, and `out` has room for an `ArrowSchema`.
        unsafe { (out as *mut FFI_ArrowSchema).write(FFI_ArrowSchema::try_from(&row_type(borrow(decoder)))?) };
        Ok(())
    }

    fn decode(_, decoder: i64, array: i64, schema: i64, out: i64) -> () {
        // SAFETY: the handle is live, and the addresses are those of an array and its schema.
        let (decoder, rows) = unsafe { (borrow::<Decoder>(decoder), import(array, schema)?) };
        let joined = decode_to_one_array(decoder, &rows)?;
        // SAFETY: `out` has room for an array.
        unsafe { export(&joined, out) };
        Ok(())
    }

    fn decodeColumn(env, decoder: i64, column: i64) -> JLongArray<'j> {
        // SAFETY: both handles are live.
        let (decoder, rows) = unsafe { (borrow::<Decoder>(decoder), borrow::<GpuArray>(column)) };
        let batches = decoder.decode_to_gpu(rows)?.map(|batch| Ok(batch?.into_rows())).collect::<Outcome<Vec<_>>>()?;
        // The caller's share of a memory budget ends with this call, and so must the work.
        if let Some(batch) = batches.first() {
            batch.gpu().synchronize()?;
        }
        let handles = env.new_long_array(batches.len() as i32)?;
        env.set_long_array_region(&handles, 0, &batches.into_iter().map(handle).collect::<Vec<_>>())?;
        Ok(handles)
    }

    fn upload(_, ordinal: i32, array: i64, schema: i64) -> i64 {
        // SAFETY: the addresses are those of an array and its schema.
        let array = unsafe { import(array, schema) }?;
        Ok(handle(Gpu::open(ordinal as usize)?.upload(&array)?))
    }

    fn download(_, column: i64, out: i64) -> () {
        // SAFETY: the handle is live, and `out` has room for an array.
        unsafe { export(&borrow::<GpuArray>(column).to_host()?, out) };
        Ok(())
    }

    fn importColumn(_, array: i64, schema: i64) -> i64 {
        // SAFETY: the addresses are those of an `ArrowDeviceArray` and its schema.
        Ok(handle(unsafe { GpuArray::import_from(array as *mut c_void, &DataType::try_from(borrow::<FFI_ArrowSchema>(schema))?, None) }?))
    }

    fn exportColumn(_, column: i64, out: i64) -> () {
        // SAFETY: the handle is live, and `out` has room for an `ArrowDeviceArray`.
        Ok(unsafe { borrow::<GpuArray>(column).export_to(out as *mut c_void) }?)
    }

    fn columnLength(_, column: i64) -> i64 {
        // SAFETY: the handle is live.
        Ok(unsafe { borrow::<GpuArray>(column) }.len() as i64)
    }

    fn closeColumn(_, column: i64) -> () {
        // SAFETY: the handle is live, and is not used again.
        drop(unsafe { Box::from_raw(column as *mut GpuArray) });
        Ok(())
    }

    fn convert(
        env, descriptor_set: JByteArray, names_and_values: JObjectArray, inputs: JObjectArray, output: JString
    ) -> JString<'j> {
        let started = Instant::now();
        let options = options(env, &names_and_values)?;
        let _mode = LowMemoryMode::for_limit(options.resources.memory_limit);
        let schema = if descriptor_set.is_null() { None } else { Some(schema(env, &descriptor_set, &options)?) };
        let output = options.output_at(string(env, &output)?);
        let scan = options.scan_builder(strings(env, &inputs)?, schema.as_ref())?.open_for(&output)?;
        let mut stats = scan.write_to(&output)?;
        for warning in &mut stats.warnings {
            *warning = with_java_names(warning);
        }
        Ok(env.new_string(stats.to_json(started.elapsed()).to_string())?)
    }

    fn findInputs(env, path: JString, excluded: JObjectArray) -> JObjectArray<'j> {
        let found = protolane_io::find_inputs_except(&[PathBuf::from(string(env, &path)?)], &strings(env, &excluded)?)
            .map_err(|error| Failure::usage(with_java_names(&error.to_string())))?;
        let names = env.new_object_array(found.files.len() as i32, "java/lang/String", JString::default())?;
        for (at, file) in found.files.iter().enumerate() {
            let name = env.new_string(file.name())?;
            env.set_object_array_element(&names, at as i32, &name)?;
            env.delete_local_ref(name)?;
        }
        Ok(names)
    }

    fn sparkType(env, decoder: i64) -> JString<'j> {
        // SAFETY: the handle is live.
        let rows = row_type(unsafe { borrow(decoder) });
        Ok(env.new_string(spark::spark_type(&rows)?.to_string())?)
    }

    fn sparkDecode(env, decoder: i64, buffers: JObjectArray, count: i32) -> i64 {
        let rows = BufferReader::read(env, &buffers, &DataType::Binary, count)?;
        // SAFETY: the handle is live.
        Ok(spark::exported(&decode_to_one_array(unsafe { borrow(decoder) }, &rows)?))
    }

    fn openSparkEncoder(env, descriptor_set: JByteArray, message: JString, version: JString, row_type: JString) -> i64 {
        let pool = Pool::from_descriptor_set(&env.convert_byte_array(descriptor_set)?).map_err(Failure::usage)?;
        let version = string(env, &version)?.parse().map_err(Failure::usage)?;
        let row_type = serde_json::from_str(&string(env, &row_type)?).map_err(Failure::usage)?;
        let DataType::Struct(columns) = spark::layout(&row_type)? else {
            return Err(Failure::usage("only a struct can be encoded"));
        };
        Ok(handle(SparkEncoder::new(&pool, &string(env, &message)?, version, columns).map_err(Failure::usage)?))
    }

    fn closeSparkEncoder(_, encoder: i64) -> () {
        // SAFETY: the handle is live, and is not used again.
        drop(unsafe { Box::from_raw(encoder as *mut SparkEncoder) });
        Ok(())
    }

    fn sparkEncode(env, encoder: i64, buffers: JObjectArray, count: i32) -> i64 {
        // SAFETY: the handle is live.
        let encoder = unsafe { borrow::<SparkEncoder>(encoder) };
        let rows = BufferReader::read(env, &buffers, &DataType::Struct(encoder.columns().clone()), count)?;
        Ok(spark::exported(&spark::narrowed(encoder.encode(rows.as_struct()).map_err(Failure::other)?)))
    }

    fn freeArray(_, array: i64) -> () {
        // SAFETY: the handle is live, and is not used again.
        drop(unsafe { Box::from_raw(array as *mut FFI_ArrowArray) });
        Ok(())
    }
}
