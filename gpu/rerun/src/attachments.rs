//! Acts on what the recorder attached to a call: gives inputs, waits for work and compares results.

use crate::player::{Halt, Player};
use crate::{Kind, Place};
use cuda_driver::DriverApi;
use trace_format::replayable::Item;

impl Player<'_> {
    /// Acts on what the recorder saw around a call. `stream` is the one that the call used.
    pub fn perform(&mut self, items: &[Item], place: Place, stream: u64) -> Result<(), Halt> {
        let (drivers, places) = (self.drivers, &self.memory.places);
        let mut opens_window = false;
        self.run.ended.clear();
        for item in items {
            self.beat(Some(place).filter(|_| matches!(item, Item::Done(_))));
            match *item {
                Item::Input(rows, data) => self.host.write(rows, data, places)?,
                Item::State(rows, data) => {
                    let start = places.find(rows.address).unwrap_or(rows.address);
                    self.host
                        .read((rows.bytes(), data), places, |offset, bytes| {
                            // SAFETY: the source and length are a slice's, and the driver checks the destination.
                            let copy = |driver: &cuda_driver::Driver, stream| unsafe {
                                driver.cuMemcpyHtoDAsync_v2(
                                    start.wrapping_add(offset),
                                    bytes.as_ptr().cast(),
                                    bytes.len(),
                                    stream,
                                )
                            };
                            drivers.on_own_stream(copy).map_err(Halt::Driver)
                        })?;
                }
                Item::Opened => {
                    opens_window = self
                        .plan
                        .reduction
                        .as_ref()
                        .is_none_or(|one| one.start <= self.run.position)
                }
                Item::Ticket(ticket) => {
                    let event = drivers.event_behind(stream).map_err(Halt::Driver)?;
                    self.run.tickets.insert(ticket, (event as usize, place));
                }
                Item::Done(ticket) => {
                    let Some((event, maker)) = self.run.tickets.remove(&ticket) else {
                        continue;
                    };
                    // SAFETY: the event is ours, and is not used again.
                    let wait = |driver: &cuda_driver::Driver| unsafe {
                        driver
                            .cuEventSynchronize(event as _)
                            .and_then(|()| driver.cuEventDestroy_v2(event as _))
                    };
                    drivers.aside(wait).map_err(Halt::Driver)?;
                    self.run.ended.insert(ticket, maker);
                }
                Item::Output(ticket, rows, recorded) => {
                    let Some(maker) =
                        (ticket == 0)
                            .then_some(place)
                            .or(self.run.ended.get(&ticket).copied())
                    else {
                        continue;
                    };
                    let found = self.host.difference(rows, recorded, places)?;
                    let report = &mut self.progress().report;
                    report.copies_compared += 1;
                    if let Some(digest) = found {
                        let (comparison, bytes) = (report.copies_compared, rows.bytes());
                        report.copies_differing += 1;
                        report.differ(
                            maker,
                            Kind::Data {
                                comparison,
                                bytes,
                                digest,
                            },
                        );
                    }
                }
                Item::Gap(gap) => self.progress().report.pass_over(place.function(), gap),
                Item::Call => {}
            }
        }
        if opens_window {
            // A reduction's window is open already, and its memory has just changed.
            self.set_window(false);
            self.set_window(true);
        }
        Ok(())
    }
}
