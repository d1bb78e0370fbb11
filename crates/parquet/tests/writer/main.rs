//! Every test here runs the CPU and GPU encoders, and reads the result with arrow-rs. The kernels run under the emulator,
//! or on GPU 0 when `PROTOLANE_TEST_GPU` is set.

mod cases;
mod harness;
mod random;

#[test]
#[ignore = "needs NVRTC; set PROTOLANE_NVRTC and run with --ignored"]
fn kernels_compile_for_the_oldest_and_the_usual_gpu() {
    for capability in [(7, 5), (9, 0)] {
        let image = protolane_cuda::compile(&protolane_parquet::gpu::PROGRAM, capability);
        assert!(image.unwrap_or_else(|error| panic!("{error}")).starts_with(b"\x7fELF"));
    }
}
