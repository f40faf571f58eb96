//! Finds the page faults in an audio callback: `cargo run --example faults`

use std::hint::black_box;

use perfcore::{FaultCounter, Guard};

const FRAMES: usize = 1 << 18;

fn render_audio(delay_line: &mut [f32]) {
    for (frame, sample) in delay_line.iter_mut().enumerate() {
        *sample = frame as f32;
    }
    black_box(delay_line);
}

fn main() -> perfcore::Result<()> {
    // Zeros are allocated, but not touched.
    let mut delay_line = vec![0.0; FRAMES];
    let counter = FaultCounter::start()?;
    render_audio(&mut delay_line);
    println!("The first block took {} faults.", counter.end()?.soft);

    let guard = Guard::open()?;
    let mut fresh_line = vec![0.0; FRAMES];
    for line in [&mut fresh_line, &mut delay_line] {
        let block = guard.enter();
        render_audio(line);
        match block.leave_clean() {
            Ok(()) => println!("On memory that was touched before, the block is clean."),
            Err(error) => println!("{error}"),
        }
    }
    Ok(())
}
