//! A loaded model, and the workers that answer a server's requests with it.

use std::collections::HashSet;
use std::ffi::{CStr, CString};
use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError};

use itertools::Itertools;
use tfport_model::batches::{Batches, Joint, Layout};
use tfport_model::{Feed, Model, Options, Outputs, Result, Session};
use tfport_tensor::Tensor;

use crate::{Recipe, c_text, contained};

/// One version of a model in a server.
pub struct Served {
    model: Model,
    recipe: Recipe,
    inputs: Vec<Input>,
    /// The most examples in a run that answers several requests.
    most_examples: usize,
    /// The only session of a model that writes variables or tables, so that every request sees those before it.
    stateful: Option<Mutex<Session>>,
}

struct Input {
    /// The server's name.
    port: CString,
    /// The model's.
    name: String,
    /// In the server it then has an axis, of size 1.
    is_scalar: bool,
}

/// A request's inputs, under the model's names.
pub struct Request {
    feed: Feed,
    /// `None` if it must run alone.
    layout: Option<Layout>,
}

/// What one thread needs to answer requests.
pub struct Worker {
    served: Arc<Served>,
    /// `None` while it runs.
    session: Option<Session>,
    checks: Option<tfport_runtime::Session>,
}

impl Served {
    /// Loads a version's folder, and does all that would slow the first request. With 0 for `most_examples`, each
    /// request runs alone.
    pub fn load(folder: &Path, most_examples: usize, host: impl FnOnce(Options) -> Options) -> Result<Arc<Self>> {
        let recipe = Recipe::read(folder)?;
        let model = recipe.load(folder, host)?;
        model.prepare()?;
        let stateful = model.may_have_state().then(|| Mutex::new(model.session()));
        let scalars = model.inputs().iter().filter(|input| input.shape() == Some(&[]));
        let scalars: HashSet<_> = scalars.map(|input| input.name()).collect();
        let input = |(port, name): (&String, &String)| Input {
            port: c_text(port),
            name: name.clone(),
            is_scalar: scalars.contains(name.as_str()),
        };
        let inputs = recipe.inputs.iter().map(input).collect();
        Ok(Arc::new(Self { model, recipe, inputs, most_examples, stateful }))
    }

    pub fn joins_requests(&self) -> bool {
        self.batches().is_some()
    }

    fn batches(&self) -> Option<&Batches> {
        self.model.batches().filter(|_| self.most_examples > 0)
    }

    pub fn worker(self: &Arc<Self>) -> Worker {
        let checks = self.batches().and_then(|batches| batches.checker(&self.model));
        Worker { served: self.clone(), session: Some(self.model.session()), checks }
    }

    /// The request whose tensors `read` gives by the server's names, if it has them.
    pub fn request(&self, read: impl Fn(&CStr) -> Result<Option<Tensor>>) -> Result<Request> {
        let mut feed = Feed::new();
        for Input { port, name, is_scalar } in &self.inputs {
            if let Some(tensor) = read(port)? {
                feed.insert(name, if *is_scalar && tensor.shape() == [1] { tensor.reshape(&[])? } else { tensor });
            }
        }
        Ok(Request { feed, layout: None })
    }

    /// The output that the server calls `port`.
    pub fn output<'a>(&self, outputs: &'a Outputs, port: &str) -> Result<&'a Tensor> {
        outputs.get(self.recipe.outputs.get(port).map_or(port, String::as_str))
    }

    /// The server's names for the outputs.
    pub fn output_ports(&self) -> impl Iterator<Item = &str> {
        self.recipe.outputs.keys().map(String::as_str)
    }
}

impl Worker {
    /// Divides requests into the groups that can each be answered in one run, as positions, earliest first.
    pub fn group(&mut self, requests: &mut [Request]) -> Vec<Vec<usize>> {
        let Some(batches) = self.served.batches().filter(|_| requests.len() > 1) else {
            return (0..requests.len()).map(|position| vec![position]).collect();
        };
        for request in &mut *requests {
            let layout = contained(|| Ok(batches.layout(self.served.model.bind(&request.feed)?, self.checks.as_mut())));
            request.layout = layout.ok().flatten();
        }
        let mut groups: Vec<Vec<usize>> = Vec::new();
        for (position, request) in requests.iter().enumerate() {
            let has_room = |group: &&mut Vec<usize>| {
                let layouts = || group.iter().filter_map(|&member| requests[member].layout.as_ref());
                layouts().next().zip(request.layout.as_ref()).is_some_and(|(first, layout)| {
                    let examples = layouts().map(Layout::examples).sum::<usize>() + layout.examples();
                    examples <= self.served.most_examples && batches.fit_together(first, layout)
                })
            };
            match groups.iter_mut().find(has_room) {
                Some(group) => group.push(position),
                None => groups.push(vec![position]),
            }
        }
        groups
    }

    /// The answer to each request of a group. If their joint run fails, each runs alone, so only the bad ones fail.
    pub fn answer(&mut self, group: &[&Request]) -> Vec<Result<Outputs>> {
        let joint = (group.len() > 1).then(|| self.run_jointly(group));
        match joint {
            Some(Ok(answers)) => answers.into_iter().map(Ok).collect(),
            Some(Err(_)) | None => group.iter().map(|request| self.run(|session| session.run(&request.feed))).collect(),
        }
    }

    fn run_jointly(&mut self, group: &[&Request]) -> Result<Vec<Outputs>> {
        let served = self.served.clone();
        contained(|| {
            let batches = served.batches().expect("only then are there groups");
            let layouts = group.iter().map(|request| request.layout.as_ref().expect("it was grouped")).collect_vec();
            let joint = Joint { batches, layouts: &layouts };
            let inputs = joint.inputs()?;
            joint.divide(&self.run(|session| session.run_bound(inputs))?)
        })
    }

    fn run(&mut self, run: impl FnOnce(&mut Session) -> Result<Outputs>) -> Result<Outputs> {
        if let Some(session) = &self.served.stateful {
            return contained(|| run(&mut session.lock().unwrap_or_else(PoisonError::into_inner)));
        }
        // A session that has panicked may have its buffers in disorder, so it is only put back after a clean return.
        let mut session = self.session.take().unwrap_or_else(|| self.served.model.session());
        let answer = contained(|| Ok(run(&mut session)))?;
        self.session = Some(session);
        answer
    }
}
