//! The wireup request, for transports that connect endpoint to endpoint.

use super::cursor::{Reader, Writer};
use super::{IfaceAddress, LanePair, Malformed, Process, SenderId};

/// How far one side of a connection has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    /// Its endpoint exists, and it lacks the other's address.
    Created,
    /// Its endpoint is connected, and it does not know that the other's is.
    Connected,
    /// It knows that both are connected.
    Ready,
}

/// Every step of the handshake is one of these, so any one of them can start the other side.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct WireupRequest {
    pub sender: SenderId,
    pub process: Process,
    pub stage: Stage,
    /// The lanes to connect, as the sender sees them, and the sender's end of them.
    pub lanes: LanePair,
    pub address: IfaceAddress,
    pub endpoint: Vec<u8>,
    /// The lanes that carry this request, and where to answer.
    pub via: LanePair,
    pub via_address: IfaceAddress,
}

impl WireupRequest {
    pub fn encode(&self) -> Vec<u8> {
        let mut out = Writer::versioned();
        out.field(self.sender)
            .field(self.process)
            .field(self.stage as u8)
            .field(self.lanes)
            .field(self.via)
            .blob(&self.endpoint);
        self.address.write(&mut out);
        self.via_address.write(&mut out);
        out.0
    }

    pub fn decode(frame: &[u8]) -> Result<Self, Malformed> {
        let mut input = Reader::versioned(frame)?;
        let (sender, process) = (input.field::<SenderId>()?.checked()?, input.field()?);
        let stages = [Stage::Created, Stage::Connected, Stage::Ready];
        let stage =
            *stages.get(usize::from(input.field::<u8>()?)).ok_or(Malformed::Field("stage"))?;
        let (lanes, via, endpoint) = (input.field()?, input.field()?, input.blob()?);
        let (address, via_address) =
            (IfaceAddress::read(&mut input)?, IfaceAddress::read(&mut input)?);
        input.finish(Self { sender, process, stage, lanes, address, endpoint, via, via_address })
    }
}
