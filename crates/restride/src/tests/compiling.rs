//! Every kernel class compiles, which takes NVRTC but no GPU.

use rayon::prelude::*;

use crate::gpu::source::source;
use crate::plan::kernel::all_classes;

#[test]
#[ignore = "needs NVRTC"]
fn every_kernel_class_compiles_without_warnings() {
    let compiler = restride_cuda::compiler().unwrap();
    let classes = [all_classes(), crate::packed::all_classes()].concat();
    classes.into_par_iter().for_each(|class| {
        let options = ["--gpu-architecture=sm_90".to_owned()];
        let compiled = compiler.compile(&source(class), class.family(), &options);
        let compiled = compiled.unwrap_or_else(|error| panic!("{class}: {error}"));
        assert_eq!(compiled.log.trim(), "", "{class}");
        assert!(compiled.cubin.is_some(), "{class}");
    });
}
