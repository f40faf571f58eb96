//! A line at the bottom of the terminal, which the command's own output scrolls above.
//!
//! An ordinary progress bar would redraw the line that the cursor is on, and so erase the command's output.

use std::mem::zeroed;

use crate::outcome::write_to_stderr;

const SAVE_CURSOR: &str = "\x1b7";
const RESTORE_CURSOR: &str = "\x1b8";
/// Down and up again, which scrolls if the cursor is on the last line.
const MAKE_ROOM: &str = "\x1bD\x1b[A";
const SCROLL_ALL_LINES: &str = "\x1b[r";
const CLEAR_LINE: &str = "\x1b[2K";

/// Whether a shell has given this job its terminal.
pub fn is_in_foreground() -> bool {
    // SAFETY: takes no pointer.
    (0..3).any(|stream| unsafe { libc::tcgetpgrp(stream) == libc::getpgrp() })
}

/// Those of stderr, if it is a terminal that knows them.
pub fn terminal_columns() -> Option<usize> {
    terminal_size().map(|size| size.ws_col.into()).filter(|&columns| columns > 0)
}

fn terminal_size() -> Option<libc::winsize> {
    // SAFETY: the struct is valid as zeros, and writable.
    unsafe {
        let mut size: libc::winsize = zeroed();
        (libc::ioctl(libc::STDERR_FILENO, libc::TIOCGWINSZ, &mut size) == 0).then_some(size)
    }
}

/// `None` unless stderr is a terminal that is ours to draw on. An editor or a prompt takes it out of line mode.
fn free_terminal() -> Option<libc::winsize> {
    // SAFETY: the struct is valid as zeros, and writable.
    unsafe {
        let mut modes: libc::termios = zeroed();
        let is_free = libc::tcgetattr(libc::STDERR_FILENO, &mut modes) == 0
            && modes.c_lflag & libc::ICANON != 0
            && libc::tcgetpgrp(libc::STDERR_FILENO) == libc::getpgrp()
            && std::env::var_os("TERM").is_none_or(|kind| kind != "dumb");
        terminal_size().filter(|_| is_free)
    }
}

#[derive(Default)]
pub struct StatusLine {
    /// What takes it off the screen again. Empty while it is hidden.
    eraser: String,
}

impl StatusLine {
    pub fn show(&mut self, text: &str) {
        let Some(libc::winsize { ws_row: rows, ws_col: columns, .. }) = free_terminal() else {
            return self.hide();
        };
        if rows < 3 {
            // It has no known size, as on a serial line.
            self.eraser = "\r\x1b[K".into();
            return write_to_stderr(&format!("{text}\x1b[K\r"));
        }
        let room = if self.eraser.is_empty() { MAKE_ROOM } else { "" };
        let last_line = format!("\x1b[{rows};1H{CLEAR_LINE}");
        let text: String = text.chars().take(columns.into()).collect();
        let above = rows - 1;
        write_to_stderr(&format!(
            "{room}{SAVE_CURSOR}\x1b[1;{above}r{last_line}{text}{RESTORE_CURSOR}"
        ));
        self.eraser = format!("{SAVE_CURSOR}{SCROLL_ALL_LINES}{last_line}{RESTORE_CURSOR}");
    }

    pub fn hide(&mut self) {
        write_to_stderr(&std::mem::take(&mut self.eraser));
    }
}

impl Drop for StatusLine {
    fn drop(&mut self) {
        self.hide();
    }
}
