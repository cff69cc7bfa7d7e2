//! Order and lifetime of asynchronous copies. One suite runs on the host and on a GPU.

mod errors;
mod events;
mod lifetime;
mod on_gpu;
mod order;
mod support;
mod uploads;
