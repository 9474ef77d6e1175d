//! Turns a seed into settings and a schedule of faults. The timing within the processes is left to chance.

use std::time::Duration;

use fastrand::Rng;

use crate::support::Language;

pub const SERVERS: usize = 3;
/// The lease of a host. A daemon's claim lasts a little longer, and most freezes outlast both.
pub const LEASE: Duration = Duration::from_millis(800);
const WAVES: usize = 3;
const FAULTS_IN_A_WAVE: usize = 4;

/// Faults, each with its start. They overlap, but for those on one process.
pub type Wave = Vec<(Duration, Fault)>;

#[derive(Debug)]
pub struct Plan {
    pub seed: u64,
    pub on_locked: &'static str,
    pub unload_after: &'static str,
    /// For each server, whether its host uses the HTTP API instead of the library.
    pub uses_api: [bool; SERVERS],
    /// Whether sagas run, on the Python and TypeScript libraries too.
    pub has_sagas: bool,
    pub waves: Vec<Wave>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Node {
    Daemon(usize),
    Host(usize),
    Library(Language),
}

#[derive(Debug, Clone, Copy)]
pub enum Fault {
    /// SIGKILL, and a new process after this long.
    Kill(Node, Duration),
    /// SIGSTOP, and SIGCONT after this long.
    Freeze(Node, Duration),
    /// A new process starts, and then the old one gets SIGTERM.
    Recycle(Node),
    /// Closes every HTTP connection, and this server's connections to PostgreSQL.
    Cut(usize),
    /// For this long nothing passes on an HTTP connection or between this server and PostgreSQL, not even a reset.
    /// The HTTP connections are then closed; those to PostgreSQL stay silent for good.
    Silence(usize, Duration),
    /// Loses the next few replies of hosts and of daemons, and one of PostgreSQL's to this server after a commit.
    LoseReplies(usize),
    /// A web server that answers 200 to everything gets the daemons' requests, for this long after its first command.
    WrongServer(Duration),
    /// Crashes the database and starts it after this long. For SQLite that means killing every process at once.
    Crash(Duration),
}

impl Plan {
    pub fn of(seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let mut faults: Wave = (0..WAVES * FAULTS_IN_A_WAVE)
            .map(|place| (Duration::from_millis(rng.u64(..500)), Fault::draw(place, &mut rng)))
            .collect();
        rng.shuffle(&mut faults);
        let mut waves: Vec<Wave> = faults.chunks(FAULTS_IN_A_WAVE).map(Vec::from).collect();
        // Each library gets each of the three.
        for (number, wave) in waves.iter_mut().enumerate() {
            for (shift, node) in Language::ALL.map(Node::Library).into_iter().enumerate() {
                let lasting = Duration::from_millis(rng.u64(..1000));
                let kinds = [Fault::Kill(node, lasting), Fault::Freeze(node, LEASE + lasting), Fault::Recycle(node)];
                wave.push((Duration::from_millis(rng.u64(..500)), kinds[(number + shift) % kinds.len()]));
            }
        }
        Self {
            seed,
            on_locked: rng.choice(["no-retry", "basic-retry", "aggressive-retry", "aggressive-retry"]).unwrap(),
            unload_after: rng.choice(["0s", "0s", "300ms"]).unwrap(),
            uses_api: [false, true, rng.bool()],
            has_sagas: true,
            waves,
        }
    }
}

impl Fault {
    /// The first places get one fault of each kind, so that no seed lacks any. The last three kinds come only once.
    fn draw(place: usize, rng: &mut Rng) -> Self {
        let server = rng.usize(..SERVERS);
        let node = if rng.bool() { Node::Daemon(server) } else { Node::Host(server) };
        let lasting = Duration::from_millis(rng.u64(..2000));
        match if place < 9 { place } else { rng.usize(..5) } {
            0 => Self::Kill(node, lasting / 2),
            1 => Self::Freeze(node, lasting),
            2 => Self::Recycle(node),
            3 => Self::Cut(server),
            4 => Self::LoseReplies(server),
            5 => Self::Freeze(Node::Host(server), LEASE + lasting / 2),
            6 => Self::Silence(server, lasting),
            7 => Self::WrongServer(lasting),
            _ => Self::Crash(lasting / 2),
        }
    }
}
