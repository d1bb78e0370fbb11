//! Arguments from Java, and failures and panics as its exceptions.

use std::panic::{AssertUnwindSafe, catch_unwind};

use jni::JNIEnv;
use jni::objects::{JByteArray, JObjectArray, JString, JThrowable, JValue};
use protolane::options::{Options, reword};
use protolane::{BadRow, ErrorKind, Schema};

pub struct Failure {
    is_usage: bool,
    message: String,
    bad_row: Option<Box<BadRow>>,
}

pub type Outcome<T> = Result<T, Failure>;

impl Failure {
    pub fn usage(message: impl ToString) -> Self {
        Self { is_usage: true, message: protolane_io::printable(&message.to_string()), bad_row: None }
    }

    pub fn other(message: impl ToString) -> Self {
        Self { is_usage: false, ..Self::usage(message) }
    }
}

impl From<protolane::Error> for Failure {
    fn from(error: protolane::Error) -> Self {
        let is_usage = matches!(error.kind(), ErrorKind::Usage | ErrorKind::Schema);
        let message = with_java_names(&error.to_string());
        Self { is_usage, message, bad_row: error.bad_row().cloned().map(Box::new) }
    }
}

impl From<arrow_schema::ArrowError> for Failure {
    fn from(error: arrow_schema::ArrowError) -> Self {
        Self::usage(error)
    }
}

impl From<jni::errors::Error> for Failure {
    fn from(error: jni::errors::Error) -> Self {
        Self::other(error)
    }
}

/// Runs the body of a native method. After a failure Java ignores the result.
pub fn call<'j, T: Default>(mut env: JNIEnv<'j>, body: impl FnOnce(&mut JNIEnv<'j>) -> Outcome<T>) -> T {
    let outcome = catch_unwind(AssertUnwindSafe(|| body(&mut env))).unwrap_or_else(|panic| {
        let cause = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
        Err(Failure::other(format!("this is a fault in protolane; please report it: {}", cause.unwrap_or_default())))
    });
    outcome.unwrap_or_else(|failure| {
        // If this fails, or the failure came from Java, an exception is pending already.
        if env.exception_check().is_ok_and(|is_pending| !is_pending) {
            let _ = throw(&mut env, failure);
        }
        T::default()
    })
}

fn throw(env: &mut JNIEnv, Failure { is_usage, message, bad_row }: Failure) -> jni::errors::Result<()> {
    let Some(bad) = bad_row else {
        return env.throw_new(
            if is_usage { "java/lang/IllegalArgumentException" } else { "dev/protolane/ProtolaneException" },
            message,
        );
    };
    let (message, path) = (env.new_string(message)?, env.new_string(&bad.path)?);
    let arguments =
        [JValue::from(&message), JValue::Long(bad.row as i64), JValue::Long(bad.offset as i64), JValue::from(&path)];
    let exception =
        env.new_object("dev/protolane/BadRowException", "(Ljava/lang/String;JJLjava/lang/String;)V", &arguments)?;
    env.throw(JThrowable::from(exception))
}

pub fn string(env: &mut JNIEnv, text: &JString) -> Outcome<String> {
    Ok(env.get_string(text)?.into())
}

pub fn strings(env: &mut JNIEnv, array: &JObjectArray) -> Outcome<Vec<String>> {
    let indexes = 0..env.get_array_length(array)?;
    let element = |at| {
        env.with_local_frame(8, |env| {
            let text = env.get_object_array_element(array, at)?;
            string(env, &text.into())
        })
    };
    indexes.map(element).collect()
}

/// Reads names and values that take turns in one array. Java writes the names with dashes.
pub fn options(env: &mut JNIEnv, names_and_values: &JObjectArray) -> Outcome<Options> {
    let texts = strings(env, names_and_values)?;
    let pairs = texts.as_chunks().0.iter().map(|[name, value]| (name.replace('-', "_"), value));
    Ok(Options::from_pairs(pairs)?)
}

/// A message of the library, with the options that it names spelled as the keys and values of Java's maps.
pub fn with_java_names(message: &str) -> String {
    reword(message, |name, value| match value {
        Some(value) => format!("`{}={value}`", name.replace('_', "-")),
        None => format!("`{}`", name.replace('_', "-")),
    })
}

pub fn schema(env: &mut JNIEnv, descriptor_set: &JByteArray, options: &Options) -> Outcome<Schema> {
    Ok(options.schema_builder().read_descriptor_set(&env.convert_byte_array(descriptor_set)?)?)
}
