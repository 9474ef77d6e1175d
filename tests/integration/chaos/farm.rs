//! The processes of one run, and the faults that strike them.

use std::fmt::Write;

use futures_util::future::join_all;
use tokio::sync::Mutex;
use tokio::time::sleep;

use super::hosts;
use super::lab::Lab;
use super::plan::{Fault, Node, Plan, SERVERS, Wave};
use crate::support::{Language, MockHost, Process, Signal, eventually, free_port};

const LOST_REPLIES: usize = 4;

pub struct Farm<'a> {
    lab: &'a Lab,
    plan: &'a Plan,
    host_token: String,
    /// A fault holds the lock for as long as it lasts.
    places: Vec<(Node, Mutex<Option<Process>>)>,
    logs: parking_lot::Mutex<String>,
}

impl<'a> Farm<'a> {
    pub async fn start(lab: &'a Lab, plan: &'a Plan, host_token: String) -> Self {
        let nodes = (0..SERVERS).map(Node::Daemon).chain((0..SERVERS).map(Node::Host));
        let languages = Language::ALL.into_iter().filter(|_| plan.has_sagas);
        join_all(languages.clone().map(Language::prepare)).await;
        let places = nodes.chain(languages.map(Node::Library)).map(|node| (node, Mutex::new(None))).collect();
        let farm = Self { lab, plan, host_token, places, logs: parking_lot::Mutex::default() };
        join_all(farm.places.iter().map(async |(node, place)| *place.lock().await = Some(farm.launch(*node).await)))
            .await;
        farm
    }

    /// Returns when every fault has come and gone.
    pub async fn suffer(&self, wave: &Wave) {
        let faults = wave.iter().map(async |&(start, fault)| {
            sleep(start).await;
            self.strike(fault).await;
        });
        join_all(faults).await;
    }

    pub async fn kill_all(&self) {
        for (node, place) in &self.places {
            if let running @ Some(_) = place.lock().await.take() {
                self.kill(*node, running);
            }
        }
    }

    /// Kills every process, and gives what all of them have logged.
    pub async fn end(self) -> String {
        self.kill_all().await;
        self.logs.into_inner()
    }

    async fn strike(&self, fault: Fault) {
        let Lab { servers, to_hosts, to_daemons, cluster, .. } = self.lab;
        match fault {
            Fault::Kill(node, lasting) => {
                let mut place = self.place(node).lock().await;
                self.kill(node, place.take());
                sleep(lasting).await;
                *place = Some(self.spawn(node));
            }
            Fault::Freeze(node, lasting) => {
                let place = self.place(node).lock().await;
                place.as_ref().unwrap().signal(Signal::SIGSTOP);
                sleep(lasting).await;
                place.as_ref().unwrap().signal(Signal::SIGCONT);
            }
            Fault::Recycle(node) => self.recycle(node).await,
            Fault::Cut(server) => {
                to_hosts.cut();
                to_daemons.cut();
                servers[server].proxy.iter().for_each(|proxy| proxy.cut());
            }
            Fault::Silence(server, lasting) => {
                let _silent = [to_hosts.go_silent(), to_daemons.go_silent()];
                servers[server].proxy.iter().for_each(|proxy| proxy.go_silent());
                sleep(lasting).await;
                servers[server].proxy.iter().for_each(|proxy| proxy.recover());
            }
            Fault::LoseReplies(server) => {
                to_hosts.lose_replies(LOST_REPLIES);
                to_daemons.lose_replies(LOST_REPLIES);
                servers[server].proxy.iter().for_each(|proxy| proxy.lose_reply(0));
            }
            Fault::WrongServer(lasting) => {
                let port = free_port();
                let server = MockHost::start_on(port).await;
                to_hosts.divert_control_requests(Some(port));
                let has_had_a_command = || async { server.requests().iter().any(|request| request.action() != "run") };
                eventually("the wrong server gets a command", has_had_a_command).await;
                sleep(lasting).await;
                to_hosts.divert_control_requests(None);
            }
            Fault::Crash(lasting) => match cluster {
                Some(cluster) => {
                    cluster.crash().await;
                    sleep(lasting).await;
                    cluster.start().await;
                }
                None => {
                    let mut places = Vec::new();
                    for (node, place) in &self.places {
                        places.push((*node, place.lock().await));
                    }
                    places.iter_mut().for_each(|(node, place)| self.kill(*node, place.take()));
                    sleep(lasting).await;
                    places.iter_mut().for_each(|(node, place)| **place = Some(self.spawn(*node)));
                }
            },
        }
    }

    async fn recycle(&self, node: Node) {
        let mut place = self.place(node).lock().await;
        let old = place.take().unwrap();
        old.wait_for_output(greeting(node)).await;
        *place = Some(self.launch(node).await);
        drop(place);
        old.signal(Signal::SIGTERM);
        let status = old.wait_exit().await;
        assert!(status.success(), "{node:?} was told to stop, and ended with {status}");
        self.keep_log(node, &old);
    }

    fn place(&self, node: Node) -> &Mutex<Option<Process>> {
        &self.places.iter().find(|(own, _)| *own == node).unwrap().1
    }

    async fn launch(&self, node: Node) -> Process {
        let process = self.spawn(node);
        process.wait_for_output(greeting(node)).await;
        process
    }

    fn spawn(&self, node: Node) -> Process {
        let Lab { servers, to_daemons, .. } = self.lab;
        let mut command = match node {
            Node::Daemon(server) => servers[server].wfms.command(&["serve"]),
            Node::Host(server) => {
                let api = self.plan.uses_api[server].then_some((&*to_daemons.url, &*self.host_token));
                hosts::command(&servers[server].wfms, servers[server].host_port, api)
            }
            Node::Library(language) => {
                language.command("tests/integration/chaos/hosts/sagas", &to_daemons.url, &self.host_token)
            }
        };
        command.env("WFMS_HOST__ON_LOCKED", self.plan.on_locked).env("WFMS_HOST__UNLOAD_AFTER", self.plan.unload_after);
        Process::spawn(&mut command)
    }

    fn kill(&self, node: Node, process: Option<Process>) {
        let process = process.unwrap();
        // This fails if the process has ended by itself.
        process.signal(Signal::SIGKILL);
        self.keep_log(node, &process);
    }

    fn keep_log(&self, node: Node, process: &Process) {
        let output = process.output();
        assert!(!output.contains("panicked at"), "{node:?} has panicked:\n{output}");
        writeln!(self.logs.lock(), "--- {node:?}\n{output}").unwrap();
    }
}

fn greeting(node: Node) -> &'static str {
    match node {
        Node::Daemon(_) => "daemon started",
        Node::Host(_) => hosts::SERVING,
        Node::Library(_) => "saga host is ready",
    }
}
