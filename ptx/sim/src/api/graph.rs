//! Stream capture, and the graphs that it makes.

use super::{Out, check_flags};
use crate::driver::{Handle, MODE, Mode};
use crate::fault::{Result, fail};

fn mode(number: u32) -> Result<Mode> {
    match [Mode::Global, Mode::ThreadLocal, Mode::Relaxed].get(number as usize) {
        Some(&mode) => Ok(mode),
        None => fail!(INVALID_VALUE, "there is no capture mode {number}"),
    }
}

exports! {
    fn cuStreamBeginCapture_v2(driver, stream: Handle, number: u32) {
        driver.begin_capture(stream, mode(number)?)
    }

    fn cuStreamEndCapture(driver, stream: Handle, graph: Out<Handle>) {
        graph.set(|| driver.end_capture(stream))
    }

    fn cuStreamIsCapturing(driver, stream: Handle, status: Out<u32>) {
        status.set(|| driver.capture_status(stream))
    }

    fn cuThreadExchangeStreamCaptureMode(_, number: Option<&mut u32>) {
        let Some(number) = number else { fail!(INVALID_VALUE, "a null pointer for the mode") };
        *number = MODE.replace(mode(*number)?) as u32;
        Ok(())
    }

    fn cuGraphInstantiateWithFlags(driver, executable: Out<Handle>, graph: Handle, flags: u64) {
        check_flags(flags as u32, 0)?;
        executable.set(|| driver.instantiate(graph))
    }

    fn cuGraphLaunch(driver, executable: Handle, stream: Handle) {
        driver.launch_graph(executable, stream)
    }

    fn cuGraphExecDestroy(driver, executable: Handle) {
        driver.destroy_graph(executable)
    }

    fn cuGraphDestroy(driver, graph: Handle) {
        driver.destroy_graph(graph)
    }
}
