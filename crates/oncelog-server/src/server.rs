//! Starting and stopping a listener.

use std::net::{IpAddr, SocketAddr, TcpListener};
use std::sync::{Arc, Mutex, mpsc};
use std::time::Duration;

use oncelog::Broker;
use oncelog::ops::broker_setting::{
    AUTO_CREATE_TOPICS, BrokerSettings, DEFAULT_PARTITIONS, Stated,
};
use oncelog::ops::limits::MAX_PARTITIONS;
use tokio::runtime::{Handle, Runtime};
use tokio::sync::watch;

use crate::api::Node;
use crate::cluster::Cluster;
use crate::security::{Secrets, Security};
use crate::{Error, net};

const MAX_THREADS: usize = 1024;
const LONGEST_IDLE_TIMEOUT: Duration = Duration::from_secs(365 * 24 * 60 * 60);
const MAX_HOST_BYTES: usize = 255;

/// A running Kafka listener. Dropping it stops it.
///
/// It has threads of its own, so it starts and stops the same way in blocking and async code.
#[derive(Debug)]
#[must_use = "the server stops when this is dropped"]
pub struct Server {
    /// One for each broker.
    addresses: Vec<SocketAddr>,
    running: Option<Running>,
}

#[derive(Debug)]
struct Running {
    stop: watch::Sender<()>,
    /// Disconnects when the last socket is closed and the last handler has let go of the broker.
    /// The mutex only makes the server `Sync`.
    stopped: Mutex<mpsc::Receiver<()>>,
    _threads: Vec<Threads>,
}

/// A runtime that can be dropped in async code, where dropping a plain one panics.
#[derive(Debug)]
struct Threads(Option<Runtime>);

impl Threads {
    fn start(name: &str, count: usize, has_sockets: bool) -> Result<(Self, Handle), Error> {
        let mut builder = tokio::runtime::Builder::new_multi_thread();
        builder
            .worker_threads(count)
            .thread_name(name)
            .enable_time();
        if has_sockets {
            builder.enable_io();
        }
        let runtime = builder.build().map_err(|cause| Error::Runtime { cause })?;
        let handle = runtime.handle().clone();
        Ok((Self(Some(runtime)), handle))
    }
}

impl Drop for Threads {
    fn drop(&mut self) {
        if let Some(runtime) = self.0.take() {
            runtime.shutdown_background();
        }
    }
}

impl Server {
    /// Serves `broker` on a free loopback port, with the default options.
    ///
    /// # Errors
    /// As [`ServerBuilder::start`].
    pub fn start(broker: &Broker) -> Result<Self, Error> {
        Self::builder().start(broker)
    }

    /// Options for a server.
    pub fn builder() -> ServerBuilder {
        ServerBuilder::default()
    }

    /// The address that the first broker listens on.
    pub fn local_addr(&self) -> SocketAddr {
        self.addresses[0]
    }

    /// Every broker's address, in the form of a Kafka client's `bootstrap.servers`.
    pub fn bootstrap_servers(&self) -> String {
        let addresses: Vec<_> = self.addresses.iter().map(ToString::to_string).collect();
        addresses.join(",")
    }

    /// Stops the server, and returns once its port is free and its connections are closed.
    ///
    /// Produce requests already stored get up to two seconds to be acknowledged. The broker stays
    /// open.
    pub fn stop(self) {}
}

impl Drop for Server {
    fn drop(&mut self) {
        if let Some(running) = self.running.take() {
            drop(running.stop);
            _ = running.stopped.into_inner().map(|stopped| stopped.recv());
        }
    }
}

/// Options for a [`Server`].
#[derive(Clone, Debug)]
#[must_use]
pub struct ServerBuilder {
    listen: String,
    advertise: Option<String>,
    brokers: u32,
    secrets: Secrets,
    allow_anonymous: bool,
    threads: usize,
    settings: Settings,
}

/// The options that connections consult.
#[derive(Clone, Debug)]
pub(crate) struct Settings {
    pub(crate) advertised_host: Option<String>,
    /// Under TLS, the name that is listened on, unless that is an address.
    pub(crate) tls_host: Option<String>,
    /// What clients are told of each broker.
    pub(crate) ports: Vec<u16>,
    pub(crate) security: Security,
    /// Broker settings that this server has instead of those that the broker was opened with.
    pub(crate) given: Stated,
    pub(crate) max_connections: usize,
    pub(crate) idle_timeout: Duration,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            advertised_host: None,
            tls_host: None,
            ports: Vec::new(),
            security: Security::default(),
            given: Stated::new(),
            max_connections: 4096,
            idle_timeout: Duration::from_secs(10 * 60),
        }
    }
}

impl Default for ServerBuilder {
    fn default() -> Self {
        Self {
            listen: "127.0.0.1:0".into(),
            advertise: None,
            brokers: 1,
            secrets: Secrets::default(),
            allow_anonymous: false,
            threads: 1,
            settings: Settings::default(),
        }
    }
}

impl ServerBuilder {
    /// The `HOST:PORT` to listen on. The default, `127.0.0.1:0`, picks a free loopback port.
    ///
    /// A name such as `localhost` stands for all its addresses. Any but a loopback address needs a
    /// [`user`](Self::user), a [`tls_client_ca`](Self::tls_client_ca) or
    /// [`allow_anonymous`](Self::allow_anonymous).
    pub fn listen(mut self, address: impl ToString) -> Self {
        self.listen = address.to_string();
        self
    }

    /// The `HOST:PORT` that clients are told to connect to, for a server behind a proxy or a
    /// container's port mapping. By default each client is told the address that it reached.
    pub fn advertise(mut self, address: impl ToString) -> Self {
        self.advertise = Some(address.to_string());
        self
    }

    /// How many brokers clients are shown, from 1 (the default) to 32. Each has a port of its own,
    /// counting up from those of [`listen`](Self::listen) and [`advertise`](Self::advertise).
    ///
    /// This lets clients ask for that many replicas. **Nothing is replicated**: all the brokers
    /// serve the one directory.
    pub fn brokers(mut self, brokers: u32) -> Self {
        self.brokers = brokers;
        self
    }

    /// Adds a user. Once there is one, every client must authenticate with SASL: PLAIN,
    /// SCRAM-SHA-256 or SCRAM-SHA-512. Every user may do everything.
    pub fn user(mut self, name: impl Into<String>, password: impl Into<String>) -> Self {
        self.secrets.users.push((name.into(), password.into()));
        self
    }

    /// Makes every client use TLS. Both arguments are PEM text: the server's certificate followed by
    /// any intermediate ones, and its private key.
    pub fn tls(mut self, certificates: impl Into<Vec<u8>>, key: impl Into<Vec<u8>>) -> Self {
        self.secrets.identity = Some((certificates.into(), key.into()));
        self
    }

    /// Makes every client show a certificate that one of these authorities, given as PEM text, has
    /// signed. It needs [`tls`](Self::tls).
    pub fn tls_client_ca(mut self, certificates: impl Into<Vec<u8>>) -> Self {
        self.secrets.client_ca = Some(certificates.into());
        self
    }

    /// Whether to listen beyond loopback although clients do not authenticate, so that whoever can
    /// reach the address can read and delete everything. Off by default.
    pub fn allow_anonymous(mut self, allowed: bool) -> Self {
        self.allow_anonymous = allowed;
        self
    }

    /// Whether a client that asks about a missing topic may create it. By default the broker's
    /// `auto.create.topics.enable` decides, which is on as in Kafka.
    pub fn auto_create_topics(mut self, enabled: bool) -> Self {
        let name = AUTO_CREATE_TOPICS.name.into();
        self.settings.given.insert(name, enabled.to_string());
        self
    }

    /// The partitions of a topic whose creator names no count. The default is the broker's
    /// `num.partitions`, which is 1.
    pub fn default_partitions(mut self, partitions: u32) -> Self {
        let name = DEFAULT_PARTITIONS.name.into();
        self.settings.given.insert(name, partitions.to_string());
        self
    }

    /// The most clients connected at once; further ones are disconnected. The default is 4,096.
    /// Whatever it is, connections leave some of the process's file descriptors (`ulimit -n`) to
    /// the log and to your program: 304, or half if that is less.
    pub fn max_connections(mut self, connections: usize) -> Self {
        self.settings.max_connections = connections;
        self
    }

    /// How long a connection may go without a request or an answer. The default is 10 minutes.
    pub fn idle_timeout(mut self, timeout: Duration) -> Self {
        self.settings.idle_timeout = timeout.min(LONGEST_IDLE_TIMEOUT);
        self
    }

    /// The threads that serve connections, from 1 (the default) to 1,024. As many again, and at
    /// least two, carry out the requests.
    pub fn threads(mut self, threads: usize) -> Self {
        self.threads = threads;
        self
    }

    /// Starts serving `broker`. Clients can connect as soon as this returns.
    ///
    /// # Errors
    /// [`Error::Invalid`], [`Error::Anonymous`], [`Error::Listen`] or [`Error::Runtime`].
    pub fn start(self, broker: &Broker) -> Result<Server, Error> {
        let cluster = Cluster::new(self.brokers)?;
        let addresses = net::resolve(&self.listen)?;
        let is_loopback = |it: &SocketAddr| it.ip().to_canonical().is_loopback();
        let is_safe = addresses.iter().all(is_loopback) || self.secrets.authenticate_clients();
        if !is_safe && !self.allow_anonymous {
            return Err(Error::Anonymous {
                address: self.listen,
            });
        }
        let sockets = net::bind(&self.listen, &addresses, cluster.size())?;
        self.start_on(sockets, Arc::new(cluster), broker)
    }

    /// `sockets` has one or more for each broker of `cluster`, on one port.
    pub(crate) fn start_on(
        mut self,
        sockets: Vec<Vec<TcpListener>>,
        cluster: Arc<Cluster>,
        broker: &Broker,
    ) -> Result<Server, Error> {
        self.check()?;
        let addresses = sockets.iter().map(|it| it[0].local_addr());
        let addresses = addresses.collect::<Result<Vec<_>, _>>();
        let addresses = addresses.map_err(|cause| Error::Runtime { cause })?;
        self.settings.security = self.secrets.load()?;
        self.choose_what_clients_are_told(&addresses)?;

        let (network_threads, network) = Threads::start("oncelog-network", self.threads, true)?;
        // With two, one request that inflates or reads much does not hold up every heartbeat.
        let (handler_threads, handlers) =
            Threads::start("oncelog-handler", self.threads.max(2), false)?;
        let (mut threads, mut handshakes) =
            (vec![network_threads, handler_threads], network.clone());
        if self.settings.security.tls.is_some() {
            let (thread, handle) = Threads::start("oncelog-handshake", 1, false)?;
            threads.push(thread);
            handshakes = handle;
        }
        let mut listeners = Vec::new();
        for (sockets, id) in sockets.into_iter().zip(cluster.brokers()) {
            let _context = network.enter();
            for socket in sockets {
                let socket = (socket.set_nonblocking(true))
                    .and_then(|()| tokio::net::TcpListener::from_std(socket));
                listeners.push((socket.map_err(|cause| Error::Runtime { cause })?, id));
            }
        }
        let (stop, stop_seen) = watch::channel(());
        let (node, stopped) = Node::new(broker, cluster, self.settings, handlers);
        network.spawn(net::listen(listeners, node, handshakes, stop_seen));
        let running = Some(Running {
            stop,
            stopped: Mutex::new(stopped),
            _threads: threads,
        });
        Ok(Server { addresses, running })
    }

    fn choose_what_clients_are_told(&mut self, addresses: &[SocketAddr]) -> Result<(), Error> {
        let settings = &mut self.settings;
        settings.ports = addresses.iter().map(SocketAddr::port).collect();
        if let Some((host, port)) = self.advertise.as_deref().map(host_and_port).transpose()? {
            settings.advertised_host = Some(host);
            settings.ports = net::consecutive_ports(port, addresses.len() as u8)?;
        }
        let host = self.listen.rsplit_once(':').map(|(host, _)| host);
        let name = host.filter(|it| !it.starts_with('[') && it.parse::<IpAddr>().is_err());
        settings.tls_host = settings.security.tls.as_ref().and(name).map(String::from);
        Ok(())
    }

    fn check(&self) -> Result<(), Error> {
        let problem = if !(1..=MAX_THREADS).contains(&self.threads) {
            format!("threads must be from 1 to {MAX_THREADS}")
        } else if BrokerSettings::check_given(&self.settings.given).is_err() {
            format!("default_partitions must be from 1 to {MAX_PARTITIONS}")
        } else if self.settings.max_connections == 0 {
            "max_connections must be at least 1".into()
        } else if self.settings.idle_timeout.is_zero() {
            "idle_timeout must be above zero".into()
        } else {
            return Ok(());
        };
        Err(Error::Invalid { reason: problem })
    }
}

fn host_and_port(address: &str) -> Result<(String, u16), Error> {
    let parsed = address.rsplit_once(':').and_then(|(host, port)| {
        let host = host.trim_start_matches('[').trim_end_matches(']');
        let is_host = (1..=MAX_HOST_BYTES).contains(&host.len()) && !host.contains(['/', ' ']);
        Some((
            host.to_owned(),
            port.parse().ok().filter(|port| is_host && *port != 0)?,
        ))
    });
    parsed.ok_or_else(|| Error::Invalid {
        reason: format!(
            "cannot advertise {address:?}: give HOST:PORT, with a port from 1 to 65535"
        ),
    })
}
