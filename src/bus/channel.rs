//! Sockets passed over the bus, for requests that are large, slow or streamed.
//!
//! The caller is checked once, when it opens the channel. It then sends a request and reads updates until the end
//! frame, and may do so again. A frame is a 32-bit length and that much JSON. Closing the socket withdraws the
//! request; a socket that closes before the end frame is a failure.

use std::{io, sync::Arc, time::Duration};

use backon::{BackoffBuilder, ExponentialBuilder, Retryable};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize, de::DeserializeOwned, de::IgnoredAny};
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    net::{
        UnixStream,
        unix::{OwnedReadHalf, OwnedWriteHalf},
    },
    sync::Semaphore,
};

use super::Service;
use crate::failure::{Failure, Kind, Result};

const MAX_FRAME_BYTES: usize = 64 << 20;
const MAX_IDLE_CHANNELS: usize = 32;
/// Well under the 128 pending replies that a system bus allows a connection.
const MAX_OPENING: usize = 8;

#[derive(Debug, Serialize, Deserialize)]
pub enum Frame<U, E> {
    Update(U),
    End(Result<E>),
}

pub struct Reader(BufReader<OwnedReadHalf>);

pub struct Writer(OwnedWriteHalf);

impl Reader {
    async fn receive<T: DeserializeOwned>(&mut self) -> io::Result<T> {
        let length = self.0.read_u32().await? as usize;
        if length > MAX_FRAME_BYTES {
            return Err(too_large());
        }
        let mut json = vec![0; length];
        self.0.read_exact(&mut json).await?;
        Ok(serde_json::from_slice(&json)?)
    }

    /// Resolves when the caller withdraws its request.
    pub async fn withdrawn(&mut self) {
        let _ = self.0.fill_buf().await;
    }
}

impl Writer {
    async fn send(&mut self, value: &impl Serialize) -> io::Result<()> {
        let mut frame = Vec::with_capacity(4096);
        frame.extend([0; 4]);
        serde_json::to_writer(&mut frame, value)?;
        let length = frame.len() - 4;
        if length > MAX_FRAME_BYTES {
            return Err(too_large());
        }
        frame[..4].copy_from_slice(&(length as u32).to_be_bytes());
        self.0.write_all(&frame).await
    }

    pub async fn update(&mut self, update: &impl Serialize) -> io::Result<()> {
        self.send(&Frame::<_, ()>::Update(update)).await
    }

    pub async fn end<E: Serialize>(&mut self, outcome: Result<E>) -> io::Result<()> {
        self.send(&Frame::<(), E>::End(outcome)).await
    }
}

fn too_large() -> io::Error {
    io::Error::other(format!("a frame is larger than {MAX_FRAME_BYTES} bytes"))
}

pub struct Channel {
    pub reader: Reader,
    pub writer: Writer,
}

impl Channel {
    fn new(socket: std::os::unix::net::UnixStream) -> io::Result<Self> {
        socket.set_nonblocking(true)?;
        let (reader, writer) = UnixStream::from_std(socket)?.into_split();
        Ok(Self { reader: Reader(BufReader::new(reader)), writer: Writer(writer) })
    }

    fn is_open(&self) -> bool {
        self.reader.0.get_ref().try_read(&mut [0]).is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock)
    }
}

/// The serving side of a channel.
pub trait Handler: Send + Sync + 'static {
    type Request: DeserializeOwned + Send;

    /// Answers one request, down to its end frame. An error closes the channel.
    fn handle(
        self: &Arc<Self>,
        request: Self::Request,
        channel: &mut Channel,
    ) -> impl Future<Output = io::Result<()>> + Send;
}

/// Serves a new channel, and gives its other end.
pub fn open(handler: Arc<impl Handler>) -> Result<zbus::OwnedFd> {
    let failed = |error| Kind::Failed.because(format_args!("cannot make a channel: {error}"));
    let (ours, theirs) = std::os::unix::net::UnixStream::pair().map_err(failed)?;
    let mut channel = Channel::new(ours).map_err(failed)?;
    tokio::spawn(async move {
        while let Ok(request) = channel.reader.receive().await {
            if handler.handle(request, &mut channel).await.is_err() {
                break;
            }
        }
    });
    Ok(std::os::fd::OwnedFd::from(theirs).into())
}

/// The pauses between attempts to reach a service that is restarting.
pub fn patience() -> impl Iterator<Item = Duration> + Send + Sync + Unpin {
    ExponentialBuilder::new()
        .with_min_delay(Duration::from_millis(5))
        .with_max_delay(Duration::from_millis(500))
        .with_total_delay(Some(Duration::from_secs(15)))
        .without_max_times()
        .build()
}

/// Channels to one service. They are kept between requests, so that a turn costs no bus call.
pub struct Pool {
    service: Service,
    bus: zbus::Connection,
    idle: Mutex<Vec<Channel>>,
    opening: Semaphore,
}

impl Pool {
    pub fn new(service: Service, bus: zbus::Connection) -> Arc<Self> {
        Arc::new(Self { service, bus, idle: Mutex::default(), opening: Semaphore::new(MAX_OPENING) })
    }

    /// Sends a request. Nothing is sent twice: whether to repeat one whose channel broke is for the caller to say.
    pub async fn start(self: &Arc<Self>, request: &impl Serialize) -> Result<Exchange> {
        let mut channel = self.channel().await?;
        let sent = channel.writer.send(request).await;
        Ok(Exchange { pool: self.clone(), channel: sent.map(|()| channel) })
    }

    /// Sends a request that has no updates.
    pub async fn call<E: DeserializeOwned>(self: &Arc<Self>, request: &impl Serialize) -> Result<E> {
        let mut exchange = self.start(request).await?;
        loop {
            if let Frame::End(outcome) = exchange.next::<IgnoredAny, E>().await? {
                return outcome;
            }
        }
    }

    async fn channel(&self) -> Result<Channel> {
        if let Some(channel) = std::iter::from_fn(|| self.idle.lock().pop()).find(Channel::is_open) {
            return Ok(channel);
        }
        let open = || async {
            let _slot = self.opening.acquire().await;
            let socket: zbus::OwnedFd = self.service.call(&self.bus, "OpenChannel").await?;
            Channel::new(std::os::fd::OwnedFd::from(socket).into()).map_err(|error| Kind::Failed.because(error))
        };
        let opened = open.retry(patience()).when(|failure: &Failure| failure.kind == Kind::Unavailable).await;
        opened.map_err(|failure| failure.during(format_args!("cannot reach the {} service", self.service.name())))
    }
}

/// A request under way. Dropping it withdraws the request.
pub struct Exchange {
    pool: Arc<Pool>,
    channel: io::Result<Channel>,
}

impl Exchange {
    /// An error means that the channel broke, and the request may or may not have been carried out.
    pub async fn next<U: DeserializeOwned, E: DeserializeOwned>(&mut self) -> Result<Frame<U, E>> {
        let service = self.pool.service.name();
        let broken = |error: &io::Error| Kind::Unavailable.because(format_args!("lost the {service} service: {error}"));
        let channel = self.channel.as_mut().map_err(|error| broken(error))?;
        let frame = channel.reader.receive().await.map_err(|error| broken(&error))?;
        if matches!(frame, Frame::End(_)) {
            let finished = std::mem::replace(&mut self.channel, Err(io::ErrorKind::NotConnected.into()));
            let mut idle = self.pool.idle.lock();
            if idle.len() < MAX_IDLE_CHANNELS {
                idle.extend(finished);
            }
        }
        Ok(frame)
    }
}
