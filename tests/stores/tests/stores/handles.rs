//! Every crate's handles and errors cross threads and can be printed. If not, this does not compile.

use std::fmt::Debug;

use sqlx::{Postgres, Sqlite};

macro_rules! assert_shareable {
    ($($type:ty),* $(,)?) => { $(const _: () = shareable::<$type>();)* };
}

const fn shareable<T: Send + Sync + Debug + 'static>() {}

mod embedded {
    use oncelog::*;

    use super::shareable;

    assert_shareable!(
        Broker,
        BrokerBuilder,
        Topic,
        GroupReset,
        Error,
        HandlerError,
        JsonError
    );
    assert_shareable!(
        Producer,
        ProducerBuilder,
        Transaction,
        Ticket<Receipt>,
        Batch,
        Record
    );
    assert_shareable!(
        Consumer,
        ConsumerBuilder,
        Messages,
        MessageIter,
        Message,
        OwnedMessage,
        Offsets
    );
    assert_shareable!(Inbox, InboxBuilder, InboxHandle, Store, Once, ParkedMessage);
}

mod sql {
    use oncelog_sql::*;

    use super::{Postgres, Sqlite, shareable};

    type Handles<DB> = (
        Store<DB>,
        StoreBuilder<DB>,
        StoreTx<DB>,
        Once<DB>,
        Relay<DB>,
        Parking<DB>,
        Inbox<DB>,
        InboxBuilder<DB>,
        InboxHandle<DB>,
    );

    assert_shareable!(
        Handles<Sqlite>,
        Handles<Postgres>,
        Error,
        oncelog_kafka::Kafka
    );
}

mod server {
    use oncelog_server::*;

    use super::shareable;

    assert_shareable!(Server, ServerBuilder, Error);
}

mod testkit {
    use oncelog_testkit::*;

    use super::shareable;

    assert_shareable!(
        TestBroker,
        TestBrokerBuilder,
        Faults,
        Fault,
        FaultHandle,
        Error
    );
    assert_shareable!(Checker, Process, CheckError);
}
