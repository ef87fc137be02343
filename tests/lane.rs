//! The lane interface, on a connection that several threads share.

use btl_uct::lane::{Connection, Error, Posted};
use btl_uct::mem::{Buffer, BufferMut};
use parking_lot::Mutex;
use std::io::{Read, Write};
use std::os::unix::net::UnixStream;
use std::sync::Arc;

/// Writes each frame in several calls, so that two senders without a lock would mix their frames.
struct Socket(UnixStream);

impl Connection for Socket {
    fn send(&self, id: u8, head: Buffer, body: Buffer) -> Posted {
        for part in [vec![id, (head.len() + body.len()) as u8], head.to_vec(), body.to_vec()] {
            (&self.0).write_all(&part).map_err(|cause| Error(cause.to_string()))?;
            std::thread::yield_now();
        }
        Ok(true)
    }

    fn send_packed(&self, id: u8, len: usize, fill: &mut dyn FnMut(BufferMut)) -> Posted {
        let mut frame = vec![0; len];
        fill(frame.as_mut_slice().into());
        self.send(id, frame.as_slice().into(), Buffer::EMPTY)
    }

    fn id(&self) -> usize {
        0
    }
}

#[test]
fn frames_of_threads_that_share_a_connection_arrive_whole_and_each_threads_in_order() {
    const THREADS: u8 = 4;
    const FRAMES: u8 = 100;
    let (ours, mut theirs) = UnixStream::pair().unwrap();
    let shared = Arc::new(Mutex::new(Socket(ours)));
    for thread in 0..THREADS {
        let shared = shared.clone();
        std::thread::spawn(move || {
            let connection: Box<dyn Connection> = Box::new(shared);
            for number in 0..FRAMES {
                let sent = match number % 2 {
                    0 => connection.send(thread, [number][..].into(), [thread; 2][..].into()),
                    _ => connection
                        .send_packed(thread, 3, &mut |f| f.write(&[number, thread, thread])),
                };
                assert_eq!(sent, Ok(true));
            }
        });
    }
    drop(shared);
    let (mut bytes, mut next) = (Vec::new(), [0; THREADS as usize]);
    theirs.read_to_end(&mut bytes).unwrap();
    for frame in bytes.chunks(5) {
        let (thread, number) = (frame[0], &mut next[usize::from(frame[0])]);
        assert_eq!(frame, [thread, 3, *number, thread, thread]);
        *number += 1;
    }
    assert_eq!(next, [FRAMES; THREADS as usize]);
}
