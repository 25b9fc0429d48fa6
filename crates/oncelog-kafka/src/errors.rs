//! Which of Kafka's and librdkafka's errors may pass.

use oncelog::Error;
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};

pub(crate) fn client_error(mut error: KafkaError) -> Error {
    // A refused setting may be a misspelt password, and errors end up in logs.
    if let KafkaError::ClientConfig(.., value) = &mut error {
        value.clear();
    }
    let is_fatal = match &error {
        KafkaError::MessageConsumptionFatal(_) => true,
        KafkaError::Transaction(error) => error.is_fatal(),
        _ => false,
    };
    let is_transient = !is_fatal && error.rdkafka_error_code().is_some_and(is_transient);
    Error::kafka(Box::new(error), is_transient)
}

pub(crate) fn lasting_error(cause: String) -> Error {
    Error::kafka(cause.into(), false)
}

pub(crate) fn transient_error(cause: String) -> Error {
    Error::kafka(cause.into(), true)
}

pub(crate) fn may_pass(error: &Error) -> bool {
    matches!(
        error,
        Error::Kafka {
            is_transient: true,
            ..
        }
    )
}

/// Every other code needs somebody to change a setting, a permission, a record or a program.
pub(crate) fn is_transient(code: Code) -> bool {
    is_retriable(code) || is_mended_by_client(code) || is_local_outage(code)
}

/// The codes that Kafka's protocol marks as retriable.
fn is_retriable(code: Code) -> bool {
    matches!(
        code,
        Code::InvalidMessage
            | Code::UnknownTopicOrPartition
            | Code::LeaderNotAvailable
            | Code::NotLeaderForPartition
            | Code::RequestTimedOut
            | Code::ReplicaNotAvailable
            | Code::NetworkException
            | Code::CoordinatorLoadInProgress
            | Code::CoordinatorNotAvailable
            | Code::NotCoordinator
            | Code::NotEnoughReplicas
            | Code::NotEnoughReplicasAfterAppend
            | Code::NotController
            | Code::KafkaStorageError
            | Code::FetchSessionIdNotFound
            | Code::InvalidFetchSessionEpoch
            | Code::ListenerNotFound
            | Code::FencedLeaderEpoch
            | Code::UnknownLeaderEpoch
            | Code::OffsetNotAvailable
            | Code::PreferredLeaderNotAvailable
            | Code::EligibleLeadersNotAvailable
            | Code::ElectionNotNeeded
            | Code::UnstableOffsetCommit
            | Code::ThrottlingQuotaExceeded
            | Code::UnknownTopicId
            | Code::InconsistentTopicId
            | Code::ShareSessionNotFound
            | Code::InvalidShareSessionEpoch
            | Code::ShareSessionLimitReached
    )
}

/// The same request would fail again, but the client goes on once it has waited, reconnected or
/// joined its group again.
fn is_mended_by_client(code: Code) -> bool {
    matches!(
        code,
        Code::BrokerNotAvailable
            | Code::IllegalGeneration
            | Code::UnknownMemberId
            | Code::RebalanceInProgress
            | Code::ConcurrentTransactions
            | Code::ReassignmentInProgress
            | Code::MemberIdRequired
            | Code::FencedMemberEpoch
            | Code::StaleMemberEpoch
            | Code::RebootstrapRequired
    )
}

/// librdkafka's own codes for a cluster that it cannot reach, or whose metadata is changing.
fn is_local_outage(code: Code) -> bool {
    matches!(
        code,
        Code::BrokerDestroy
            | Code::BrokerTransportFailure
            | Code::CriticalSystemResource
            | Code::Resolve
            | Code::MessageTimedOut
            | Code::UnknownPartition
            | Code::UnknownTopic
            | Code::AllBrokersDown
            | Code::OperationTimedOut
            | Code::QueueFull
            | Code::ISRInsufficient
            | Code::NodeUpdate
            | Code::WaitingForCoordinator
            | Code::InProgress
            | Code::PreviousInProgress
            | Code::Outdated
            | Code::TimedOutQueue
            | Code::WaitCache
            | Code::Interrupted
            | Code::Partial
            | Code::Retry
            | Code::PollExceeded
            | Code::UnknownBroker
            | Code::AssignmentLost
            | Code::DestroyBroker
    )
}

#[cfg(test)]
mod tests {
    use kafka_protocol::ResponseError;
    use rdkafka::types::RDKafkaRespErr;

    use super::*;

    #[test]
    fn the_retriable_codes_are_those_of_kafkas_protocol() {
        let mut compared = 0;
        for number in (-1..200).filter(|&number| number != 0) {
            let (Some(kafkas), Ok(ours)) = (
                ResponseError::try_from_code(number),
                RDKafkaRespErr::try_from(i32::from(number)),
            ) else {
                continue;
            };
            assert_eq!(is_retriable(ours.into()), kafkas.is_retriable(), "{kafkas}");
            compared += 1;
        }
        assert!(compared > 120, "{compared}");
    }

    #[test]
    fn a_fatal_error_lasts_whatever_its_code() {
        let code = Code::UnknownMemberId;
        assert!(may_pass(&client_error(KafkaError::MessageConsumption(
            code
        ))));
        let fatal = KafkaError::MessageConsumptionFatal(code);
        assert!(!may_pass(&client_error(fatal)));
    }
}
