//! Works out what a repair makes of one instance.

use super::{Repairs, jq::Program};
use crate::model::{
    BulkId, Code, Error, Instance, InstanceId, Json, Operation, Post, Repair, Repaired, Request, Result, Rewrite, Save,
    Snapshot, Target, rewrite::Edit,
};

/// Drafts one request's repairs, one after another.
pub(super) struct Drafter<'a> {
    repairs: &'a Repairs,
    request: &'a Request,
    bulk: Option<BulkId>,
    program: Option<Program>,
}

impl Repairs {
    pub(super) fn drafter<'a>(&'a self, request: &'a Request, bulk: Option<BulkId>) -> Drafter<'a> {
        Drafter { repairs: self, request, bulk, program: None }
    }

    /// For a dry run. A store makes the same check when it writes.
    pub(super) async fn check_keys(&self, Save { instance, keys_changed, .. }: &Save) -> Result<Result<()>> {
        for key in instance.keys.iter().filter(|_| *keys_changed) {
            let target = Target::Key { workflow: instance.workflow.clone(), key: key.clone() };
            if self.query.named(&target, Some(&instance.site)).await?.iter().any(|other| other.id != instance.id) {
                return Ok(Err(instance.key_taken(key)));
            }
        }
        Ok(Ok(()))
    }
}

impl Drafter<'_> {
    /// The inner error refuses this instance, and the outer one is no fault of the instance's.
    pub(super) async fn draft(
        &mut self,
        id: InstanceId,
        snapshot: Option<&Snapshot>,
    ) -> Result<Result<(Rewrite, Repaired)>> {
        let (Some(snapshot), Some(repair)) = (snapshot, &self.request.repair) else {
            return Ok(Err(Error::no_instance(id)));
        };
        match self.work_out(snapshot, repair).await {
            Err(error) if matches!(error.code, Code::Unavailable | Code::Internal) => Err(error),
            Err(error) if !error.message.contains(&id.to_string()) => Ok(Err(error.at(format_args!("instance {id}")))),
            draft => Ok(draft),
        }
    }

    async fn work_out(&mut self, snapshot: &Snapshot, repair: &Repair) -> Result<(Rewrite, Repaired)> {
        let (instance, query, journal) = (&snapshot.held.instance, &self.repairs.query, &mut Vec::new());
        let edit = match repair {
            Repair { merge: Some(patch), .. } => Edit::State(snapshot.merged(patch)?),
            Repair { jq: Some(text), .. } => {
                let mut program = match self.program.take() {
                    Some(program) => program,
                    None => Program::start(text).await.map_err(|error| Error::new(Code::Internal, error.message))?,
                };
                let state = program.run(&instance.state.clone().unwrap_or_else(Json::null)).await;
                self.program = Some(program).filter(Program::is_alive);
                Edit::State(state?)
            }
            _ if self.request.action == Operation::Move => self.check_destination(instance, repair).await?,
            _ => {
                *journal = query.outline(instance.id).await?;
                let number = repair.target(instance.id, journal)?.number;
                let gone = || Error::new(Code::NotFound, format!("entry {number} has just left the journal"));
                let entry = query.entry(instance.id, number, true).await?.ok_or_else(gone)?;
                Edit::Back(Box::new(entry), &journal[journal.partition_point(|entry| entry.number <= number)..])
            }
        };
        snapshot.repair(self.request, self.bulk, edit)
    }

    /// A mistyped name would strand the instance. As for a post, it is taken on trust if it comes with a path.
    async fn check_destination(&self, instance: &Instance, repair: &Repair) -> Result<Edit<'static>> {
        if let Repair { to_workflow: Some(workflow), to_path: None, .. } = repair {
            let mut probe = Post::to_key(workflow, "key", Json::null());
            self.repairs.posts.address(&[probe.site(&instance.site).clone()], None).await?;
        }
        Ok(Edit::Address)
    }
}
