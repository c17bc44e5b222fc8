//! What the roles rely on, whichever backend joins them.

use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::StreamExt;
use futures_util::future::join_all;
use prosecute_backend::{Ack, Limits, PART_BYTES, Quota, Response, Revision, RpcServer, Sighting, Tokens};
use prosecute_protocol::case::{Entry, Event};
use prosecute_protocol::fleet::{Lane, Party, RpcCall, RpcRequest};
use prosecute_protocol::ids::Pool;
use prosecute_protocol::versioned;
use tokio::time::timeout;

use crate::fixture::*;

macro_rules! on_both {
    ($($claim:ident,)+) => {
        mod embedded {
            $(#[tokio::test(flavor = "multi_thread")]
            async fn $claim() {
                super::$claim(super::Backend::embedded()).await;
            })+
        }

        mod nats {
            $(#[tokio::test(flavor = "multi_thread")]
            async fn $claim() {
                let servers = prosecute_testkit::NatsServers::start(1);
                super::$claim(super::Backend::on(&servers, super::Duration::from_secs(5)).await).await;
            })+
        }
    };
}

on_both! {
    a_queue_keeps_its_order_and_its_own_messages,
    a_key_is_queued_once_until_it_is_done,
    a_message_that_is_let_go_comes_again_and_is_counted,
    a_full_queue_has_room_once_a_message_is_taken,
    a_letter_reaches_all_listeners_and_one_of_those_in_turn,
    a_question_is_answered_to_the_party_that_asked,
    a_journal_takes_an_entry_only_after_its_last,
    of_racing_writers_one_wins,
    a_record_is_replaced_only_by_who_has_seen_it,
    records_are_listed_as_they_were_written,
    no_update_is_lost,
    a_value_may_be_larger_than_a_message,
    a_quota_is_shared_by_all_who_have_its_key,
}

async fn a_queue_keeps_its_order_and_its_own_messages(backend: Backend) {
    backend.coordinator.enqueue(&Lane::Runs(Pool::default()), "other", "other".into()).await.unwrap();
    for key in ["a", "b", "c"] {
        backend.enqueue(key).await;
    }
    for key in ["a", "b", "c"] {
        let delivery = backend.take().await;
        assert_eq!((delivery.payload, delivery.count), (key.into(), 1));
        delivery.receipt.ack(Ack::Done).await;
    }
    assert!(backend.is_empty().await);
}

async fn a_key_is_queued_once_until_it_is_done(backend: Backend) {
    assert!(backend.enqueue("a").await && !backend.enqueue("a").await);
    let held = backend.take().await;
    assert!(!backend.enqueue("a").await && backend.is_empty().await);
    held.receipt.ack(Ack::Done).await;
    backend.enqueue_once_gone("a").await;
    assert_eq!(backend.take().await.count, 1);
}

async fn a_message_that_is_let_go_comes_again_and_is_counted(backend: Backend) {
    backend.enqueue("a").await;
    drop(backend.take().await);
    let (second, delay) = (backend.take().await, Duration::from_millis(300));
    let put_back = Instant::now();
    second.receipt.ack(Ack::Later(delay)).await;
    assert_eq!((second.count, backend.take().await.count), (2, 3));
    assert!(put_back.elapsed() >= delay);
}

async fn a_full_queue_has_room_once_a_message_is_taken(backend: Backend) {
    assert_eq!(backend.coordinator.wait_for_room(&LANE, 2).await.unwrap(), 2);
    backend.enqueue("a").await;
    backend.enqueue("b").await;
    assert!(timeout(Duration::from_millis(300), backend.coordinator.wait_for_room(&LANE, 2)).await.is_err());
    let _held = backend.take().await;
    assert_eq!(backend.coordinator.wait_for_room(&LANE, 2).await.unwrap(), 1);
}

async fn a_letter_reaches_all_listeners_and_one_of_those_in_turn(backend: Backend) {
    let listen = |(prefix, in_turn)| backend.coordinator.listen(prefix, in_turn);
    let listeners =
        join_all([("news", false), ("news", false), ("new", false), ("news", true), ("news", true)].map(listen)).await;
    for _ in 0..20 {
        backend.coordinator.send("news.today", "text".into()).await.unwrap();
    }
    let count = |messages: Result<futures_util::stream::BoxStream<'static, _>, _>| {
        messages.unwrap().take_until(tokio::time::sleep(Duration::from_secs(2))).count()
    };
    let heard = join_all(listeners.into_iter().map(count)).await;
    assert_eq!((&heard[..3], heard[3] + heard[4]), (&[20, 20, 0][..], 20));
}

async fn a_question_is_answered_to_the_party_that_asked(backend: Backend) {
    let ask = RpcRequest { case: case("a"), call: RpcCall::Blob("b".parse().unwrap()), part: 0 };
    let request = |topic| backend.verifier.request(topic, versioned::encode(&ask).into());
    assert!(request("ask.any.verifier.default").await.unwrap_err().is_transient());

    let desk = RpcServer::new(backend.coordinator.clone());
    let mut requests = desk.requests().await.unwrap();
    // Its reply would go to a verifier's inbox, so the desk does not hear it.
    let posing = async { drop(timeout(Duration::from_millis(500), request("ask.any.worker")).await) };
    let asking = async {
        posing.await;
        retry(|| request("ask.any.verifier.default")).await
    };
    let answering = async {
        let incoming = requests.next().await.unwrap();
        desk.respond(&incoming, Response::Part("bytes".into(), true)).await;
        (incoming.from, incoming.request.unwrap())
    };
    assert_eq!(tokio::join!(asking, answering), (".bytes".into(), (Party::Verifier(Pool::default()), ask.clone())));
}

async fn a_journal_takes_an_entry_only_after_its_last(backend: Backend) {
    let (journal, ours, other) = (&backend.journal, case("a"), case("ab"));
    let first = journal.append(&ours, 0, &entry(1)).await.unwrap();
    let others = journal.append(&other, 0, &entry(9)).await.unwrap();
    let second = journal.append(&ours, first, &entry(2)).await.unwrap();
    for after in [0, first, second + 5] {
        assert!(is_conflict(journal.append(&ours, after, &entry(3)).await), "{after}");
    }
    assert_eq!(journal.read(&ours, 0).await.unwrap(), [(first, entry(1)), (second, entry(2))]);
    assert_eq!(journal.read(&ours, first).await.unwrap(), [(second, entry(2))]);
    journal.remove(&ours).await.unwrap();
    assert_eq!(journal.read(&ours, 0).await.unwrap(), []);
    assert_eq!(journal.read(&other, 0).await.unwrap(), [(others, entry(9))]);
}

pub(crate) async fn of_racing_writers_one_wins(backend: Backend) {
    let mut last = 0;
    for _round in 0..20 {
        let write = |writer| {
            let journal = backend.journal.clone();
            tokio::spawn(async move { journal.append(&case("a"), last, &entry(writer)).await })
        };
        let won: Vec<_> = join_all((0..8).map(write)).await.into_iter().filter_map(|it| it.unwrap().ok()).collect();
        assert_eq!(won.len(), 1);
        last = won[0];
    }
    assert_eq!(backend.journal.read(&case("a"), 0).await.unwrap().len(), 20);
}

async fn a_record_is_replaced_only_by_who_has_seen_it(backend: Backend) {
    let records = &backend.records.0;
    let first = records.put("a.b", "1".into(), Some(0)).await.unwrap();
    let second = records.put("a.b", "2".into(), Some(first)).await.unwrap();
    assert!(is_conflict(records.put("a.b", "3".into(), Some(0)).await));
    assert!(is_conflict(records.put("a.b", "3".into(), Some(first)).await));
    records.remove("a.b", first).await.unwrap();
    assert_eq!(records.get("a.b").await.unwrap().map(|it| (it.revision, it.value)), Some((second, "2".into())));
    records.remove("a.b", second).await.unwrap();
    assert_eq!(records.get("a.b").await.unwrap(), None);
    assert!(records.put("a.b", "4".into(), Some(0)).await.unwrap() > second);
}

async fn records_are_listed_as_they_were_written(backend: Backend) {
    for key in ["b", "a", "gone", "c", "b"] {
        backend.records.0.put(key, "value".into(), None).await.unwrap();
    }
    backend.records.0.remove("gone", Revision::MAX).await.unwrap();
    let (mut keys, mut after) = (Vec::new(), 0);
    while let Some(record) = backend.records.0.next(after).await.unwrap() {
        after = record.revision;
        keys.push(record.key);
    }
    assert_eq!(keys, ["a", "c", "b"]);
}

async fn no_update_is_lost(backend: Backend) {
    let count = |_| {
        let records = backend.records.clone();
        tokio::spawn(async move {
            for _ in 0..10 {
                records.update("sum", |sum: &mut Option<u32>| *sum.get_or_insert(0) += 1).await.unwrap();
            }
        })
    };
    join_all((0..6).map(count)).await;
    assert_eq!(backend.records.read::<u32>("sum").await.unwrap(), Some(60));
}

async fn a_value_may_be_larger_than_a_message(backend: Backend) {
    let text: String = (0..5 * PART_BYTES).map(|_| fastrand::alphabetic()).collect();
    let large = Entry { at: 1, event: Event::Stopped { reason: text.clone() } };
    let revision = backend.journal.append(&case("a"), 0, &large).await.unwrap();
    assert!(backend.journal.read(&case("a"), 0).await.unwrap() == [(revision, large)]);
    assert!(backend.records.swap("a", &text, 0).await.unwrap());
    assert!(backend.records.read("a").await.unwrap() == Some(text));
}

async fn a_quota_is_shared_by_all_who_have_its_key(backend: Backend) {
    let limits = Limits { requests: NonZeroU32::new(600), concurrency: NonZeroU32::new(1), ..Limits::default() };
    let [one, other, apart] =
        ["key", "key", "apart"].map(|key| Arc::new(Quota::new(backend.records.clone(), key.into(), limits)));
    let call = async |quota: &Quota| {
        let mut permit = quota.admit(Tokens::default()).await.unwrap().unwrap();
        permit.come_due().await;
        quota.finish(permit, None, Sighting::default()).await.unwrap();
    };
    let started = Instant::now();
    for quota in [&one, &other, &one, &other, &one, &other] {
        call(quota).await;
    }
    assert!(started.elapsed() >= Duration::from_millis(500), "one pace");

    let held = one.admit(Tokens::default()).await.unwrap().unwrap();
    let mut waiting = std::pin::pin!(call(&other));
    assert!(timeout(Duration::from_millis(500), &mut waiting).await.is_err(), "one call at a time");
    one.finish(held, None, Sighting::default()).await.unwrap();
    waiting.await;

    one.pause(Duration::from_secs(200)).await.unwrap();
    call(&apart).await;
    assert!(timeout(Duration::from_secs(1), call(&other)).await.is_err(), "one pause");
}
