//! Copies of some constant bytes on the GPUs that read them.

use parking_lot::Mutex;

use crate::{Buffer, Memory, Result};

#[derive(Debug, Default)]
pub(crate) struct Uploads(Mutex<Vec<Buffer<u8>>>);

impl Uploads {
    /// Where `reader`, a GPU or the CPU, finds `bytes`, for as long as they and `self` live. They
    /// are the same at every call.
    pub fn address(&self, bytes: &[u8], reader: Option<u32>) -> Result<usize> {
        let Some(memory) = reader.map(Memory::Device) else {
            return Ok(bytes.as_ptr().expose_provenance());
        };
        if let Some(upload) = self
            .0
            .lock()
            .iter()
            .find(|upload| upload.memory() == memory)
        {
            return Ok(upload.as_ptr().addr());
        }
        let upload = Buffer::from_slice(memory, bytes)?;
        let address = upload.as_ptr().addr();
        self.0.lock().push(upload);
        Ok(address)
    }
}
