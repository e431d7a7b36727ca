//! Streams and events.

use super::{Out, check_flags};
use crate::driver::Handle;

const NON_BLOCKING: u32 = 1;
/// Blocking waits, no timing, and sharing between processes: none changes what happens here.
const EVENT_FLAGS: u32 = 0b111;

exports! {
    fn cuStreamCreate(driver, stream: Out<Handle>, flags: u32) {
        check_flags(flags, NON_BLOCKING)?;
        stream.set(|| driver.create_stream(flags != NON_BLOCKING))
    }

    fn cuStreamDestroy_v2(driver, stream: Handle) {
        driver.destroy_stream(stream)
    }

    fn cuStreamSynchronize(driver, stream: Handle) {
        driver.synchronize_stream(stream)
    }

    fn cuStreamQuery(driver, stream: Handle) {
        driver.query_stream(stream)
    }

    fn cuStreamGetCtx(driver, stream: Handle, context: Out<Handle>) {
        context.set(|| driver.stream_context(stream))
    }

    fn cuStreamWaitEvent(driver, stream: Handle, event: Handle, flags: u32) {
        check_flags(flags, 0)?;
        driver.wait_for_event(stream, event)
    }

    fn cuEventCreate(driver, event: Out<Handle>, flags: u32) {
        check_flags(flags, EVENT_FLAGS)?;
        event.set(|| driver.create_event())
    }

    fn cuEventRecord(driver, event: Handle, stream: Handle) {
        driver.record_event(event, stream)
    }

    fn cuEventQuery(driver, event: Handle) {
        driver.query_event(event)
    }

    fn cuEventSynchronize(driver, event: Handle) {
        driver.synchronize_event(event)
    }

    fn cuEventDestroy_v2(driver, event: Handle) {
        driver.destroy_event(event)
    }
}
