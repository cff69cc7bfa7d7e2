//! Every binding, called on a real driver.

mod on_gpu;
