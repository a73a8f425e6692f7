//! The two wire protocols of the process-management interface.
//!
//! A PMI-1 message is a line of `key=value` words. A PMI-2 message is six characters of decimal
//! length, then `key=value;` fields. Both start with the same PMI-1 `init` line.

use std::{io, mem, str};

use super::finalizer::Finalizer;
use crate::launcher::channel::Channel;
use k2mpi_params::PmiVersion::{self, One, Two};

const LENGTH_DIGITS: usize = 6;

/// A connection to a PMI server.
pub struct PmiClient {
    channel: Channel,
    version: PmiVersion,
    /// The name of the job's key-value space.
    space: String,
    /// Which of the job's programs this rank runs.
    pub program: u32,
    /// Whether [`PmiClient::poll_barrier`] awaits the response to its get.
    awaits_get: bool,
}

struct Response(Vec<(String, String)>);

impl PmiClient {
    /// Initialises the connection, with version `wanted` if the server speaks it and else with
    /// PMI-1.
    pub fn open(channel: Channel, wanted: PmiVersion, rank: u32) -> io::Result<Self> {
        let mut wire =
            Self { channel, version: One, space: String::new(), program: 0, awaits_get: false };
        if wanted == Two {
            wire.send("init", &[("pmi_version", "2"), ("pmi_subversion", "0")])?;
            let answer = wire.channel.receive(parse_line)?;
            if answer.succeeded() && answer.field("pmi_version").is_ok_and(|it| it == "2") {
                wire.version = Two;
            }
        }
        let reply = if wire.version == Two {
            let job = std::env::var("PMI_JOBID").unwrap_or_default();
            let fields =
                [("pmijobid", &*job), ("pmirank", &rank.to_string()), ("threaded", "FALSE")];
            let reply = wire.call("fullinit", &fields[usize::from(job.is_empty())..])?;
            wire.space = wire.call("job-getid", &[])?.field("jobid")?.to_owned();
            reply
        } else {
            wire.call("init", &[("pmi_version", "1"), ("pmi_subversion", "1")])?;
            wire.space = wire.call("get_my_kvsname", &[])?.field("kvsname")?.to_owned();
            wire.call("get_appnum", &[])?
        };
        // Slurm gives the program's number as -1.
        wire.program = reply.field("appnum")?.parse().unwrap_or(0);
        Ok(wire)
    }

    /// Publishes `value`, which has no blanks or semicolons, for others to get after a fence.
    pub fn put(&mut self, key: &str, value: &str) -> io::Result<()> {
        let fields = [("kvsname", &*self.space.clone()), ("key", key), ("value", value)];
        match self.version {
            One => self.call("put", &fields).map(drop),
            Two => self.call("kvs-put", &fields[1..]).map(drop),
        }
    }

    pub fn get(&mut self, key: &str) -> io::Result<String> {
        let space = &*self.space.clone();
        let response = match self.version {
            One => self.call("get", &[("kvsname", space), ("key", key)])?,
            Two => self.call("kvs-get", &[("jobid", space), ("srcid", "-1"), ("key", key)])?,
        };
        response.field("value").map(str::to_owned)
    }

    /// Gives the name service a `value` for `name`, which the job's ranks can look up at once.
    pub fn publish_name(&mut self, name: &str, value: &str) -> io::Result<()> {
        let name = &*self.name_in_job(name);
        let response = match self.version {
            One => self.call("publish_name", &[("service", name), ("port", value)])?,
            Two => self
                .call("name-publish", &[("name", name), ("port", value), ("infokeycount", "0")])?,
        };
        // Slurm's PMI-1 server reports a failure only this way.
        match response.field("info") {
            Ok("fail") => Err(io::Error::other("PMI refused a name")),
            _ => Ok(()),
        }
    }

    /// The value of `name`, if that has been published.
    pub fn look_up_name(&mut self, name: &str) -> io::Result<Option<String>> {
        let name = &*self.name_in_job(name);
        match self.version {
            One => self.send("lookup_name", &[("service", name)])?,
            Two => self.send("name-lookup", &[("name", name), ("infokeycount", "0")])?,
        }
        let response = self.receive()?;
        // Slurm's PMI-2 server has its own name for the field.
        let value = response.field("port").or(response.field("value"));
        Ok(value.ok().filter(|_| response.succeeded()).map(str::to_owned))
    }

    /// Several jobs may share a name service.
    fn name_in_job(&self, name: &str) -> String {
        format!("{name}-{}", self.space)
    }

    pub fn enter_fence(&mut self) -> io::Result<()> {
        self.send(if self.version == One { "barrier_in" } else { "kvs-fence" }, &[])
    }

    /// After [`PmiClient::enter_fence`], whether every rank has entered it. This does not wait.
    ///
    /// MPICH's PMI-2 server answers a fence at once, and holds back any get of a missing key until all
    /// ranks have entered. So such a get follows.
    pub fn poll_barrier(&mut self) -> io::Result<bool> {
        if !self.channel.is_readable() {
            return Ok(false);
        }
        if mem::take(&mut self.awaits_get) {
            return self.channel.receive(parse_frame).map(|_| true);
        }
        self.leave_fence()?;
        if self.version == Two {
            let space = &*self.space.clone();
            self.send("kvs-get", &[("jobid", space), ("srcid", "-1"), ("key", "k2mpi-none")])?;
            self.awaits_get = true;
        }
        Ok(!self.awaits_get)
    }

    pub fn leave_fence(&mut self) -> io::Result<()> {
        self.response("fence").map(drop)
    }

    pub fn finalize(&mut self) -> io::Result<()> {
        self.call("finalize", &[]).map(drop)
    }

    /// Leaves [`PmiClient::finalize`] to a process that outlives this one.
    pub fn finalize_at_exit(&self) -> io::Result<Finalizer> {
        Finalizer::start(self.channel.socket(), &message(self.version, "finalize", &[]))
    }

    /// Another client on the same connection. No response may be outstanding.
    pub fn try_clone(&self) -> io::Result<Self> {
        let channel = Channel::new(self.channel.socket().try_clone()?.into());
        Ok(Self { channel, space: self.space.clone(), ..*self })
    }

    pub fn abort(&mut self, status: u8) -> io::Result<()> {
        let fields = [("isworld", "TRUE"), ("msg", "aborted"), ("exitcode", &status.to_string())];
        self.send("abort", if self.version == One { &fields[2..] } else { &fields })
    }

    fn call(&mut self, command: &str, fields: &[(&str, &str)]) -> io::Result<Response> {
        self.send(command, fields)?;
        self.response(command)
    }

    fn send(&mut self, command: &str, fields: &[(&str, &str)]) -> io::Result<()> {
        self.channel.send(message(self.version, command, fields).as_bytes())
    }

    fn receive(&mut self) -> io::Result<Response> {
        self.channel.receive(if self.version == One { parse_line } else { parse_frame })
    }

    fn response(&mut self, command: &str) -> io::Result<Response> {
        let response = self.receive()?;
        if !response.succeeded() {
            let reason = response.field("msg").or(response.field("errmsg")).unwrap_or("no reason");
            return Err(io::Error::other(format!("PMI refused `{command}`: {reason}")));
        }
        Ok(response)
    }
}

impl Response {
    fn new(text: &[u8], separator: char) -> Self {
        let text = String::from_utf8_lossy(text);
        let fields = text.split(separator).filter_map(|field| field.split_once('='));
        Self(fields.map(|(key, value)| (key.to_owned(), value.to_owned())).collect())
    }

    fn field(&self, name: &str) -> io::Result<&str> {
        let found = self.0.iter().find(|(key, _)| key == name).map(|(_, value)| value.as_str());
        found.ok_or_else(|| io::Error::other(format!("a PMI response lacks `{name}`")))
    }

    fn succeeded(&self) -> bool {
        self.field("rc").ok().is_none_or(|code| code == "0")
    }
}

fn message(version: PmiVersion, command: &str, fields: &[(&str, &str)]) -> String {
    let fields = [&[("cmd", command)], fields].concat();
    let fields: Vec<_> = fields.iter().map(|(key, value)| format!("{key}={value}")).collect();
    match version {
        One => fields.join(" ") + "\n",
        Two => {
            let body = fields.join(";") + ";";
            format!("{:<LENGTH_DIGITS$}{body}", body.len())
        }
    }
}

fn parse_line(bytes: &[u8]) -> io::Result<Option<(Response, usize)>> {
    let end = bytes.iter().position(|&byte| byte == b'\n');
    Ok(end.map(|end| (Response::new(&bytes[..end], ' '), end + 1)))
}

fn parse_frame(bytes: &[u8]) -> io::Result<Option<(Response, usize)>> {
    let Some((digits, rest)) = bytes.split_at_checked(LENGTH_DIGITS) else { return Ok(None) };
    let length = str::from_utf8(digits).ok().and_then(|digits| digits.trim().parse().ok());
    let length: usize = length.ok_or_else(|| io::Error::other("a PMI-2 response is garbled"))?;
    Ok(rest.get(..length).map(|body| (Response::new(body, ';'), LENGTH_DIGITS + length)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn messages_have_their_published_form() {
        assert_eq!(message(One, "get", &[("key", "k")]), "cmd=get key=k\n");
        assert_eq!(message(Two, "kvs-get", &[("key", "k")]), "18    cmd=kvs-get;key=k;");
    }

    #[test]
    fn a_response_waits_until_it_is_whole() {
        let frame = b"    16cmd=x;value=a=b;next";
        assert!(parse_frame(&frame[..21]).unwrap().is_none());
        let (response, length) = parse_frame(frame).unwrap().unwrap();
        assert_eq!((response.field("value").unwrap(), length), ("a=b", 22));
        assert!(parse_frame(b"cmd=oops\n").is_err());
    }
}
