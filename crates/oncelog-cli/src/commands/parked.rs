//! `oncelog parked`.

use std::time::UNIX_EPOCH;

use anyhow::{Result, ensure};
use clap::{Args, Subcommand};
use oncelog::{Broker, ParkedMessage, ParkedState, Store};
use serde_json::{Value, json};

use crate::directory::Directory;
use crate::message_json::MessageJson;
use crate::output::{counted, print, say, table};

const EXAMPLES: &str = "\
Examples:
  oncelog parked list billing
  oncelog parked replay billing 7
  oncelog parked discard billing --all";

/// List, replay and discard the messages that an inbox on the embedded store has set aside
#[derive(Debug, Subcommand)]
#[command(after_help = EXAMPLES)]
pub enum ParkedCommand {
    /// List a group's parked messages, oldest first
    #[command(after_help = "Examples:\n  oncelog parked list billing --json")]
    List {
        /// The inbox's group
        group: String,
        /// Print a JSON array, which includes each whole message
        #[arg(long)]
        json: bool,
    },
    /// Have the inbox handle a message, and those held behind it, when it next runs
    #[command(after_help = "Examples:
  oncelog parked replay billing 7
  oncelog parked replay billing --all")]
    Replay(Choice),
    /// Delete a message without handling it, which releases those held behind it
    #[command(after_help = "Examples:\n  oncelog parked discard billing 7")]
    Discard(Choice),
}

#[derive(Debug, Args)]
pub struct Choice {
    /// The inbox's group
    group: String,
    /// The id that `parked list` shows
    #[arg(required_unless_present = "all")]
    id: Option<u64>,
    /// Every parked message of the group
    #[arg(long, conflicts_with = "id")]
    all: bool,
}

impl ParkedCommand {
    pub fn run(self, directory: &Directory) -> Result<()> {
        match self {
            Self::List { group, json } => {
                let parked = directory.open(|broker| Ok(store(broker, &group)?.parked()?))?;
                if json {
                    return print(parked.iter().map(to_json).collect::<Value>());
                }
                let heading = [
                    "ID",
                    "STATE",
                    "TOPIC",
                    "PARTITION",
                    "OFFSET",
                    "KEY",
                    "ATTEMPTS",
                    "ERROR",
                ];
                return print(table(heading, parked.iter().map(row)));
            }
            Self::Replay(choice) => {
                let count = choice.apply(directory, Store::replay, Store::replay_all)?;
                say!("the inbox will try {count} again when it next runs");
            }
            Self::Discard(choice) => {
                say!(
                    "discarded {}",
                    choice.apply(directory, Store::discard, Store::discard_all)?
                );
            }
        }
        Ok(())
    }
}

impl Choice {
    /// Returns the number of messages, in words.
    fn apply(
        &self,
        directory: &Directory,
        one: fn(&Store, u64) -> oncelog::Result<bool>,
        all: fn(&Store) -> oncelog::Result<usize>,
    ) -> Result<String> {
        let count = directory.open(|broker| {
            let store = store(broker, &self.group)?;
            let Some(id) = self.id else {
                return Ok(all(&store)?);
            };
            ensure!(
                one(&store, id)?,
                "group {:?} has no parked message {id}; `oncelog parked list` shows the ids",
                self.group
            );
            Ok(1)
        })?;
        Ok(counted(count as u64, "message"))
    }
}

/// A mistyped group is an error, not an empty store.
fn store(broker: &Broker, group: &str) -> Result<Store> {
    let store = broker.store(group)?;
    if store.usage().parked == 0 {
        broker.describe_group(group)?;
        say!("nothing is parked in this directory; an inbox on a SQL store parks in its database");
    }
    Ok(store)
}

fn state(parked: &ParkedMessage) -> &'static str {
    if parked.state == ParkedState::Failed {
        "failed"
    } else {
        "waiting"
    }
}

fn row(parked: &ParkedMessage) -> [String; 8] {
    const KEY_BYTES: usize = 40;
    let message = parked.message.as_message();
    let key = message.key().unwrap_or(b"-");
    let more = if key.len() > KEY_BYTES { "..." } else { "" };
    [
        parked.id.to_string(),
        state(parked).into(),
        message.topic().into(),
        message.partition().to_string(),
        message.offset().to_string(),
        String::from_utf8_lossy(&key[..key.len().min(KEY_BYTES)]).into_owned() + more,
        parked.attempts.to_string(),
        parked.error.clone().unwrap_or_else(|| "-".into()),
    ]
}

fn to_json(parked: &ParkedMessage) -> Value {
    let since_epoch = parked
        .parked_at
        .duration_since(UNIX_EPOCH)
        .unwrap_or_default();
    json!({
        "id": parked.id,
        "state": state(parked),
        "attempts": parked.attempts,
        "error": parked.error,
        "parked_at_ms": since_epoch.as_millis() as u64,
        "message": MessageJson(parked.message.as_message()),
    })
}
