//! Run-time bindings to the CUDA driver and NVRTC.
