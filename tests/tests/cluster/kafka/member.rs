//! A Kafka client in the classic group `billing`, which speaks any version of each request.

use bytes::{Buf, Bytes};

use super::TOPIC;
use super::client::{Client, Reply, Request};
use super::code::MEMBER_ID_REQUIRED;

pub const GROUP: &str = "billing";
pub const SESSION_MS: i32 = 30_000;

/// An API's key, its oldest and newest versions, and the first that has compact lengths and tagged fields.
struct Api(i16, i16, i16, i16);

const OFFSET_COMMIT: Api = Api(8, 2, 9, 8);
const OFFSET_FETCH: Api = Api(9, 1, 9, 6);
const FIND_COORDINATOR: Api = Api(10, 0, 6, 3);
const JOIN_GROUP: Api = Api(11, 0, 9, 6);
const HEARTBEAT: Api = Api(12, 0, 4, 4);
const LEAVE_GROUP: Api = Api(13, 0, 5, 4);
const SYNC_GROUP: Api = Api(14, 0, 5, 4);

/// A request being written. Every length here fits one byte.
struct Out {
    request: Request,
    compact: bool,
}

impl Out {
    fn put(self, write: impl FnOnce(Request) -> Request) -> Self {
        Self { request: write(self.request), ..self }
    }

    fn since(self, version: i16, write: impl FnOnce(Self) -> Self) -> Self {
        if self.request.1 >= version { write(self) } else { self }
    }

    fn i32(self, value: i32) -> Self {
        self.put(|it| it.i32(value))
    }

    fn count(self, count: i32) -> Self {
        if self.compact { self.put(|it| it.i8((count + 1).try_into().unwrap())) } else { self.i32(count) }
    }

    fn maybe(self, text: Option<&str>) -> Self {
        let length = text.map_or(-1, |text| text.len() as i16);
        let out = if self.compact { self.count(length.into()) } else { self.put(|it| it.i16(length)) };
        out.put(|it| it.raw(text.unwrap_or_default().as_bytes()))
    }

    fn text(self, text: &str) -> Self {
        self.maybe(Some(text))
    }

    fn bytes(self, bytes: &[u8]) -> Self {
        self.count(bytes.len() as i32).put(|it| it.raw(bytes))
    }

    fn end(self) -> Self {
        if self.compact { self.put(|it| it.i8(0)) } else { self }
    }
}

/// A reply being read.
struct In {
    reply: Reply,
    version: i16,
    compact: bool,
}

impl In {
    fn since<T>(&mut self, version: i16, read: impl FnOnce(&mut Self) -> T) -> Option<T> {
        (self.version >= version).then(|| read(self))
    }

    fn i16(&mut self) -> i16 {
        self.reply.i16()
    }

    fn i32(&mut self) -> i32 {
        self.reply.i32()
    }

    fn count(&mut self) -> usize {
        if self.compact { usize::from(self.reply.0.get_u8()).saturating_sub(1) } else { self.i32() as usize }
    }

    fn bytes(&mut self) -> Bytes {
        let length = self.count();
        self.reply.0.split_to(length)
    }

    fn text(&mut self) -> String {
        if self.compact { String::from_utf8(self.bytes().into()).unwrap() } else { self.reply.text() }
    }

    fn list<T>(&mut self, mut read: impl FnMut(&mut Self) -> T) -> Vec<T> {
        (0..self.count()).map(|_| (read(self), self.end()).0).collect()
    }

    fn end(&mut self) {
        assert!(!self.compact || self.reply.0.get_u8() == 0, "no field is tagged");
    }

    fn finish<T>(mut self, error: i16, value: T) -> Result<T, i16> {
        self.end();
        assert!(self.reply.0.is_empty(), "the reply has no more fields");
        if error == 0 { Ok(value) } else { Err(error) }
    }
}

pub struct Member<'a> {
    client: Client<'a>,
    /// Each request has the served version that is nearest to this.
    pub version: i16,
    pub id: String,
    pub instance: Option<&'static str>,
    pub generation: i32,
}

/// The layout of a consumer's assignment, whose start is also that of its metadata.
fn assignment(partitions: &[i32]) -> Vec<u8> {
    Request::new(0, 0).i16(0).i32(1).text(TOPIC).list(partitions, |it, number| it.i32(*number)).i32(-1).2
}

impl<'a> Member<'a> {
    /// It commits from outside the group until it has joined.
    pub fn new(client: Client<'a>) -> Self {
        Self { client, version: 9, id: String::new(), instance: None, generation: -1 }
    }

    /// The node that coordinates the group, or a key of another type.
    pub fn find_coordinator(&mut self, key_type: i8) -> Result<i32, i16> {
        let out = self.begin(&FIND_COORDINATOR);
        let key_type = |out: Out| out.put(|it| it.i8(key_type));
        let out =
            if out.request.1 < 4 { out.text(GROUP).since(1, key_type) } else { key_type(out).count(1).text(GROUP) };
        let mut reply = self.call(&FIND_COORDINATOR, out, 1);
        let (error, node) = if reply.version < 4 {
            let (error, _, node, ..) = (reply.i16(), reply.since(1, In::text), reply.i32(), reply.text(), reply.i32());
            (error, node)
        } else {
            let (_, node, _, _, error, _) =
                reply.list(|it| (it.text(), it.i32(), it.text(), it.i32(), it.i16(), it.text())).remove(0);
            (error, node)
        };
        reply.finish(error, node)
    }

    /// Gets an id if it must, and sends the join that counts. [`Member::joined`] waits for its answer.
    pub fn begin_join(&mut self) -> i32 {
        if self.id.is_empty() && self.instance.is_none() && self.version >= 4 {
            let id = self.send_join();
            assert_eq!(self.joined(id), Err(MEMBER_ID_REQUIRED));
        }
        self.send_join()
    }

    /// The members' ids, if this one leads.
    pub fn joined(&mut self, request: i32) -> Result<Vec<String>, i16> {
        let mut reply = self.receive(&JOIN_GROUP, request, 2);
        let (error, generation, _kind, assignor) = (reply.i16(), reply.i32(), reply.since(7, In::text), reply.text());
        let (_leader, _skips) = (reply.text(), reply.since(9, |it| it.reply.0.get_u8()));
        self.id = reply.text();
        let members = reply.list(|it| (it.text(), it.since(5, In::text), it.bytes()));
        if error == 0 {
            assert!(assignor == "range" && members.iter().all(|(.., metadata)| *metadata == assignment(&[])));
            self.generation = generation;
        }
        reply.finish(error, members.into_iter().map(|(id, ..)| id).collect())
    }

    pub fn join(&mut self) -> Result<Vec<String>, i16> {
        let request = self.begin_join();
        self.joined(request)
    }

    /// Sends these assignments, and returns its own partitions.
    pub fn sync(&mut self, shares: &[(String, &[i32])]) -> Result<Vec<i32>, i16> {
        let out = self.session(&SYNC_GROUP, 3).since(5, |it| it.text("consumer").text("range"));
        let share = |out: Out, (id, partitions): &(String, &[i32])| out.text(id).bytes(&assignment(partitions)).end();
        let mut reply = self.call(&SYNC_GROUP, shares.iter().fold(out.count(shares.len() as i32), share), 1);
        let (error, _, bytes) = (reply.i16(), reply.since(5, |it| (it.text(), it.text())), reply.bytes());
        reply.finish(error, bytes).map(|bytes| Reply(bytes).skip(2).partitions(Reply::i32))
    }

    /// Joins an empty group, and takes these partitions.
    pub fn take(&mut self, partitions: &[i32]) {
        assert_eq!(self.join(), Ok(vec![self.id.clone()]));
        assert_eq!(self.sync(&[(self.id.clone(), partitions)]), Ok(partitions.to_vec()));
    }

    pub fn heartbeat(&mut self) -> Result<(), i16> {
        let mut reply = self.call(&HEARTBEAT, self.session(&HEARTBEAT, 3), 1);
        let error = reply.i16();
        reply.finish(error, ())
    }

    pub fn leave(&mut self) -> Result<(), i16> {
        let out = self.begin(&LEAVE_GROUP).text(GROUP).since(3, |it| it.count(1)).text(&self.id);
        let out = out.since(3, |it| it.maybe(self.instance).since(5, |it| it.maybe(None)).end());
        let mut reply = self.call(&LEAVE_GROUP, out, 1);
        let (error, members) = (reply.i16(), reply.since(3, |it| it.list(|it| (it.text(), it.text(), it.i16()))));
        reply.finish(members.iter().flatten().fold(error, |error, member| error.max(member.2)), ())
    }

    pub fn commit(&mut self, partition: i32, offset: i64) -> Result<(), i16> {
        let out = self.session(&OFFSET_COMMIT, 7);
        let out = if out.request.1 < 5 { out.put(|it| it.i64(-1)) } else { out };
        let out = out.count(1).text(TOPIC).count(1).i32(partition).put(|it| it.i64(offset));
        let mut reply = self.call(&OFFSET_COMMIT, out.since(6, |it| it.i32(-1)).text("").end().end(), 3);
        let (_, partitions) = reply.list(|it| (it.text(), it.list(|it| (it.i32(), it.i16())))).remove(0);
        reply.finish(partitions[0].1, ())
    }

    /// Partitions of `orders` with their offsets: those named, or else all that have one.
    pub fn offsets(&mut self, partitions: Option<&[i32]>) -> Result<Vec<(i32, i64)>, i16> {
        let out =
            self.begin(&OFFSET_FETCH).since(8, |it| it.count(1)).text(GROUP).since(9, |it| it.maybe(None).i32(-1));
        let out = match partitions {
            Some(numbers) => {
                numbers.iter().copied().fold(out.count(1).text(TOPIC).count(numbers.len() as i32), Out::i32).end()
            }
            None => out.count(-1),
        };
        let mut reply = self.call(&OFFSET_FETCH, out.since(8, Out::end).since(7, |it| it.put(|it| it.i8(1))), 3);
        let partition = |it: &mut In| (it.i32(), it.reply.i64(), it.since(5, In::i32), it.text(), it.i16());
        let group = |it: &mut In| (it.list(|it| (it.text(), it.list(partition)).1).concat(), it.since(2, In::i16));
        let (found, error) =
            if reply.version < 8 { group(&mut reply) } else { reply.list(|it| (it.text(), group(it)).1).remove(0) };
        let error = found.iter().fold(error.unwrap_or(0), |error, partition| error.max(partition.4));
        reply.finish(error, found.into_iter().map(|(number, offset, ..)| (number, offset)).collect())
    }

    fn send_join(&mut self) -> i32 {
        let out = self.begin(&JOIN_GROUP).text(GROUP).i32(SESSION_MS).since(1, |it| it.i32(2 * SESSION_MS));
        let out = out.text(&self.id).since(5, |it| it.maybe(self.instance)).text("consumer");
        let out = out.count(1).text("range").bytes(&assignment(&[])).end().since(8, |it| it.maybe(None));
        self.client.send(out.end().request)
    }

    fn session(&self, api: &Api, instance_since: i16) -> Out {
        self.begin(api)
            .text(GROUP)
            .i32(self.generation)
            .text(&self.id)
            .since(instance_since, |it| it.maybe(self.instance))
    }

    /// The request's header ends in tagged fields too.
    fn begin(&self, &Api(key, oldest, newest, compact): &Api) -> Out {
        let version = self.version.clamp(oldest, newest);
        Out { request: Request::new(key, version), compact: version >= compact }.end()
    }

    fn call(&mut self, api: &Api, out: Out, throttles_since: i16) -> In {
        let request = self.client.send(out.end().request);
        self.receive(api, request, throttles_since)
    }

    fn receive(&mut self, api: &Api, request: i32, throttles_since: i16) -> In {
        let Out { request: Request(_, version, _), compact } = self.begin(api);
        let mut reply = In { reply: self.client.receive(request), version, compact };
        reply.end();
        reply.since(throttles_since, In::i32);
        reply
    }
}
