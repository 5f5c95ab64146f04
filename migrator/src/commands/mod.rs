//! One file for each command. Those that write share [`change`].

mod alarms;
mod bridge;
mod change;
mod copy;
mod cutover;
mod discard;
mod dual_commit;
mod export;
mod hold;
mod import;
mod inspect;
mod locks;
mod reset;
mod retire;
mod rollback;
mod spouts;
mod status;
mod survey;
mod verify;
mod watch;

use std::collections::BTreeSet;
use std::io::{BufWriter, ErrorKind};
use std::sync::Arc;
use std::time::Duration;

use futures::future::OptionFuture;
use futures::{StreamExt, stream};
use ottla_operations::Address;
use tokio::signal::unix::{SignalKind, signal};

use self::bridge::PutUp;
use crate::options::{Arguments, Command, OptionsError, Scope, Writing, connection_options};
use crate::report::{Exit, Outcome, Output, Progress, Report};
use crate::stores::files::{self, FileError, UndoFile};
use crate::stores::kafka::History;
use crate::stores::{Among, ConnectError, Selection, StoreError, Stores, Target};

/// Groups that are read or written at once.
const CONCURRENCY: usize = 128;
/// An offsets topic that was never compacted can take hours to read.
const HISTORY_TIMEOUT: Duration = Duration::from_secs(30);

/// What stops a command as a whole. What concerns one group is a finding in the report.
#[derive(Debug, thiserror::Error)]
pub enum Failure {
    #[error(transparent)]
    Options(#[from] OptionsError),
    #[error(transparent)]
    File(#[from] FileError),
    #[error("cannot write an undo file, so choose another --undo-dir: {0}")]
    UndoFolder(FileError),
    #[error(transparent)]
    Connect(#[from] ConnectError),
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error("no selected group under {0} has offsets; check the chroot, the path and the patterns")]
    NoGroups(String),
    #[error(transparent)]
    Import(#[from] import::WrongCall),
    #[error("the kafka-utils format holds one group, and {0} are selected")]
    SeveralGroups(usize),
    #[error("cannot write the report: {0}")]
    Output(std::io::Error),
    #[error("cannot serve HTTP on {address}: {cause}")]
    Listen { address: Address, cause: std::io::Error },
    #[error("cannot listen for signals: {0}")]
    Signals(std::io::Error),
}

impl Failure {
    pub fn exit(&self) -> Exit {
        match self {
            Self::Connect(error) if !error.is_wrong_call() => Exit::Unreachable,
            Self::Store(_) => Exit::Unreachable,
            _ => Exit::WrongCall,
        }
    }
}

/// What every command works with.
struct Context {
    command: &'static str,
    stores: Stores,
    selection: Selection,
    scope: Scope,
    dry_run: bool,
    output: Output,
    /// `None` where nothing is written.
    undo: Option<UndoFile>,
}

pub async fn run(Arguments { command, scope, .. }: Arguments) -> Result<Exit, Failure> {
    let (name, writing, prefer): (_, Option<&Writing>, _) = match &command {
        Command::Survey { .. } => ("survey", None, None),
        Command::Discard { .. } => ("discard", None, None),
        Command::Status => ("status", None, None),
        Command::Watch { .. } => ("watch", None, None),
        Command::Verify => ("verify", None, None),
        Command::Export { .. } => ("export", None, None),
        Command::Copy { writing, prefer } => ("copy", Some(writing), *prefer),
        Command::DualCommit { writing, prefer, .. } => ("dual-commit", Some(writing), *prefer),
        Command::Bridge { writing, prefer, .. } => ("bridge", Some(writing), *prefer),
        Command::Cutover(options) => ("cutover", Some(&options.writing), options.prefer),
        Command::Rollback { options, .. } => ("rollback", Some(&options.writing), options.prefer),
        Command::Reset { writing, .. } => ("reset", Some(writing), None),
        Command::Retire { writing, .. } => ("retire", Some(writing), None),
        Command::Import { writing, .. } => ("import", Some(writing), None),
    };
    let all_by_default = matches!(
        command,
        Command::Survey { .. } | Command::Status | Command::Watch { .. } | Command::Import { .. }
    );
    let (mut addresses, selection) =
        scope.resolve(prefer, writing.and_then(|writing| writing.retention), all_by_default)?;
    if matches!(
        command,
        Command::DualCommit { .. } | Command::Watch { .. } | Command::Bridge { hold: true, .. }
    ) && !scope.dry_run
    {
        addresses.patience = addresses.patience.min(dual_commit::PATIENCE);
    }
    // Files are looked at before any server is.
    let saved = match &command {
        Command::Import { file, to, .. } => import::read(file, *to, &scope, &selection)?,
        _ => import::Saved::default(),
    };
    let selection = saved.selection().unwrap_or(selection);
    let undo_dir = match &command {
        Command::Discard { undo_dir, .. } => Some(undo_dir),
        _ => writing.map(|writing| &writing.undo_dir),
    };
    let undo = match undo_dir {
        Some(folder) if scope.dry_run => UndoFile::check(folder).map(|()| None),
        folder => folder.map(|folder| UndoFile::new(folder, name)).transpose(),
    };
    let undo = undo.map_err(Failure::UndoFolder)?;
    if let Command::Export { file, .. } | Command::Survey { write_plan: Some(file), .. } = &command {
        files::check_new(file)?;
    }
    let needs_kafka = !matches!(command, Command::Rollback { without_coordinator: true, .. });
    let stores = Stores::connect(addresses, &selection.roots(), needs_kafka).await?;
    let context = Arc::new(Context {
        command: name,
        stores,
        selection,
        dry_run: scope.dry_run,
        output: scope.output,
        scope,
        undo,
    });

    let mut surveyed = None;
    let outcomes = match command {
        Command::Survey { write_plan, ages } => {
            survey::run(&context, ages.periods(), write_plan).await.map(|(outcomes, survey)| {
                surveyed = Some(survey);
                outcomes
            })
        }
        Command::Discard { idle_for, orphans, .. } => discard::run(&context, idle_for, orphans).await,
        Command::Status => status::run(&context).await,
        Command::Verify => verify::run(&context).await,
        Command::Copy { .. } => copy::run(&context).await,
        Command::DualCommit { http, pace, .. } => {
            let socket = OptionFuture::from(http.as_ref().map(watch::bind)).await.transpose()?;
            if !context.dry_run {
                return dual_commit::run(context, socket, pace.interval).await;
            }
            dual_commit::dry_run(&context).await
        }
        Command::Watch { http, pace, ages } => {
            return watch::run(&context, watch::bind(&http).await?, pace.interval, ages.periods()).await;
        }
        Command::Bridge { strategy, hold: true, holding, .. } if !context.dry_run => {
            let socket = OptionFuture::from(holding.http.as_ref().map(watch::bind)).await.transpose()?;
            let put_up = PutUp { stated: strategy, will_hold: true };
            let Some(refusals) = hold::run(&context, &put_up, holding, socket).await? else {
                context.stores.close().await;
                return Ok(Exit::Done);
            };
            Ok(refusals)
        }
        Command::Bridge { strategy, hold, .. } => {
            bridge::run(&context, &PutUp { stated: strategy, will_hold: hold }).await
        }
        Command::Cutover(options) => cutover::run(&context, &options).await,
        Command::Rollback { without_coordinator: true, .. } => rollback::without_coordinator(&context).await,
        Command::Rollback { options, .. } => rollback::run(&context, &options).await,
        Command::Reset { to_offset, to_datetime, to_earliest, shift_by, .. } => {
            reset::run(&context, reset::To::new(to_offset, to_datetime, to_earliest, shift_by)).await
        }
        Command::Retire { force, .. } => retire::run(&context, force).await,
        Command::Export { file, format, from } => export::run(&context, &file, format, from).await,
        Command::Import { force, .. } => import::run(&context, &saved, force).await,
    };
    context.stores.close().await;
    let undo_file = context.undo.as_ref().and_then(UndoFile::path);
    let report = Report {
        command: name,
        dry_run: context.dry_run,
        undo_file,
        outcomes: outcomes?,
        connection: connection_options(&context.scope),
        survey: surveyed,
    };
    match report.write(context.output, &mut BufWriter::new(std::io::stdout())) {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => Err(Failure::Output(error)),
        _ => Ok(report.exit()),
    }
}

/// Completes at SIGTERM or Ctrl-C.
fn stop_signal() -> Result<impl Future<Output = ()>, Failure> {
    let mut terminate = signal(SignalKind::terminate()).map_err(Failure::Signals)?;
    let mut interrupt = signal(SignalKind::interrupt()).map_err(Failure::Signals)?;
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}

impl Context {
    /// The selected groups that ZooKeeper knows, or that are named. To find none is a wrong call.
    async fn targets(&self) -> Result<Vec<Target>, Failure> {
        let targets = self.selection.targets(&self.stores, &Among::new()).await?;
        if targets.is_empty() { Err(self.no_groups()) } else { Ok(targets) }
    }

    fn no_groups(&self) -> Failure {
        Failure::NoGroups(
            self.selection.roots().iter().map(|(_, root)| root.to_string()).collect::<Vec<_>>().join(" or "),
        )
    }

    /// What the offsets topic says of these groups, or of all. To be without it is no error.
    async fn history(&self, targets: Option<&[Target]>) -> Option<History> {
        let groups: Option<BTreeSet<String>> =
            targets.map(|all| all.iter().map(|t| t.kafka_name().into()).collect());
        let mut history = History::default();
        self.catch_up(&mut history, groups.as_ref()).await.inspect_err(|why| tracing::warn!("{why}")).ok()?;
        Some(history)
    }

    async fn catch_up(&self, history: &mut History, groups: Option<&BTreeSet<String>>) -> Result<(), String> {
        let cause =
            match tokio::time::timeout(HISTORY_TIMEOUT, self.stores.kafka.catch_up(history, groups)).await {
                Ok(Ok(())) => return Ok(()),
                Ok(Err(error)) => error.to_string(),
                Err(_) => format!("it takes over {HISTORY_TIMEOUT:?}"),
            };
        Err(format!(
            "cannot read __consumer_offsets ({cause}), so commit times are unknown, and before Kafka 0.10 so are \
             groups that only Kafka has"
        ))
    }

    /// Works on several groups at once, and shows progress.
    async fn each<T>(&self, targets: &[Target], work: impl AsyncFn(&Target) -> T) -> Vec<T> {
        let progress = Progress::new(self.command, targets.len());
        let one = async |target| {
            let result = work(target).await;
            progress.finished(&target.name);
            result
        };
        stream::iter(targets).map(one).buffered(CONCURRENCY).collect().await
    }
}

type Outcomes = Result<Vec<Outcome>, Failure>;
