//! Users' kernels on mirrored arrays.

mod on_gpu {
    use restride::{Argument, Grid};

    use crate::access::counting;
    use crate::support::Rig;

    #[test]
    #[ignore = "needs a GPU"]
    fn the_host_sees_the_work_of_arguments_and_of_raw_addresses() {
        let rig = Rig::gpu();
        let (first, second, add) = (rig.stream(), rig.stream(), rig.kernel("add"));
        let (mut array, grid) = (counting(&rig, &[4]), Grid::linear(1, 2));
        rig.delay(&first);
        let mut middle = array.update_on_device(&first, 1..3).unwrap();
        // SAFETY: the kernel writes the window's two elements.
        unsafe { add.launch(&first, grid, &[(&mut middle).into(), Argument::value(10)]) }.unwrap();
        let mut middle = array.update_on_device(&second, 1..3).unwrap();
        let launched = middle.with_mut_ptr(|start| {
            rig.delay(&second);
            let arguments = [Argument::value(start.addr()), Argument::value(100)];
            // SAFETY: the same, and the array orders what is enqueued here.
            unsafe { add.launch(&second, grid, &arguments) }
        });
        launched.unwrap().unwrap();
        assert_eq!(array.take_vec().unwrap(), [0, 111, 112, 3]);
    }
}
