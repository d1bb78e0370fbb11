//! Runs the fast decoders beside the reference, and insists that they agree.

use std::sync::Arc;

use arrow_array::{Array, BinaryArray, StructArray};
use arrow_data::ArrayData;
use protolane_codegen::{Backend, Settings};
use protolane_cuda::{DeviceArray, Stream};
use protolane_decode::cpu::{Compile, CpuDecoder};
use protolane_decode::gpu::{GpuDecoder, GpuRows};
use protolane_decode::{DecodeError, Decoded, Fault, HostRows, Result, reference};
use protolane_plan::Plan;

/// The columns and the bad rows, or else the first bad row.
type Outcome = std::result::Result<(ArrayData, Vec<usize>), (usize, Fault)>;

pub struct Decoders {
    pub plan: Arc<Plan>,
    cpu: Vec<(&'static str, CpuDecoder)>,
    gpu: Option<(GpuDecoder, Stream)>,
}

impl Decoders {
    /// The reference and the table-driven decoder, which cost nothing to make.
    pub fn cheap(plan: Plan) -> Self {
        let plan = Arc::new(plan);
        Self { cpu: vec![("table", CpuDecoder::new(plan.clone(), Compile::Never))], gpu: None, plan }
    }

    pub fn all(plan: Plan, backend: Backend, stream: &Stream) -> Self {
        let Self { plan, mut cpu, .. } = Self::cheap(plan);
        let compiled = CpuDecoder::new(plan.clone(), Compile::Always(Settings::new(backend)));
        compiled.prepare().unwrap();
        cpu.push(("compiled", compiled));
        Self { gpu: Some((GpuDecoder::new(plan.clone(), stream).unwrap(), stream.clone())), cpu, plan }
    }

    /// Whether all rows are good. With `from_device`, the GPU decoder finds them in device memory.
    pub fn compare(&self, rows: &[Option<Vec<u8>>], from_device: bool) -> bool {
        let array: BinaryArray = rows.iter().map(Option::as_ref).collect();
        let rows = HostRows::new(&array).unwrap();
        let all = 0..array.len();
        let expected = outcome(reference::decode(&self.plan, &rows, all.clone()));
        for (name, decoder) in &self.cpu {
            assert_agree(name, &outcome(decoder.decode(&rows, all.clone())), &expected);
        }
        if let Some((decoder, stream)) = &self.gpu {
            let rows = if from_device {
                GpuRows::from_device(DeviceArray::upload(stream, &array.to_data()).unwrap()).unwrap()
            } else {
                GpuRows::from_host(rows)
            };
            let decoded = decoder.decode(stream, &rows, all).map(|Decoded { rows, input, bad_rows, counts }| Decoded {
                rows: rows.download(stream).unwrap().into(),
                input,
                bad_rows,
                counts,
            });
            assert_agree("GPU", &outcome(decoded), &expected);
        }
        expected.is_ok_and(|(_, bad_rows)| bad_rows.is_empty())
    }
}

fn outcome(decoded: Result<Decoded<StructArray>>) -> Outcome {
    match decoded {
        Ok(decoded) => Ok((decoded.rows.into_data(), decoded.bad_rows)),
        Err(DecodeError::BadRow { row, fault }) => Err((row, fault)),
        Err(error) => panic!("{error}"),
    }
}

fn assert_agree(name: &str, actual: &Outcome, expected: &Outcome) {
    let (Ok(actual), Ok(expected)) = (actual, expected) else {
        return assert_eq!(actual.as_ref().err(), expected.as_ref().err(), "the first bad row of {name}");
    };
    assert_eq!(actual.1, expected.1, "the bad rows of {name}");
    actual.0.validate_full().unwrap();
    assert_same(name, &actual.0, &expected.0);
}

/// Equal in every descendant, and not only where a parent is valid.
fn assert_same(name: &str, actual: &ArrayData, expected: &ArrayData) {
    for (own, other) in actual.child_data().iter().zip(expected.child_data()) {
        assert_same(name, own, other);
    }
    let show = |data: &ArrayData| arrow_array::make_array(data.clone());
    assert!(actual == expected, "{name} gives {:?}, and the reference {:?}", show(actual), show(expected));
}
