//! Blobs, isolation and the current workspace.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::thread;

use monokern::runtime::{DynBackend, Op, Override, Value, Workspace};
use monokern::{AvgPool, ErrorKind, Result, f16};

use crate::common::assert_refused;
use crate::{tensor, values};

fn rectify(blob: &str) -> Op {
    Op::new("relu.forward_in_place").blob("x", blob)
}

#[test]
fn blobs_are_fed_fetched_listed_removed_and_reset() -> Result<()> {
    let workspace = Workspace::new();
    workspace.feed("x", tensor::<f32>(&[1.0, 2.0]))?;
    workspace.feed("rate", 0.5)?;
    workspace.feed("list", vec![tensor::<f64>(&[3.0])])?;
    assert_eq!(workspace.blobs(), ["list", "rate", "x"]);
    assert!(workspace.has_blob("x") && !workspace.has_blob("y"));
    assert!(matches!(workspace.fetch("rate")?, Value::Float(0.5)));
    assert!(matches!(workspace.fetch("list")?, Value::List(list) if values(&list[0]) == [3.0]));
    workspace.create_net("net", [rectify("x")])?;
    assert_eq!(values(workspace.remove_blob("x").unwrap()), [1.0, 2.0]);
    assert_refused(workspace.fetch("x"), ErrorKind::NotFound, "blob");
    assert!(workspace.remove_blob("x").is_none() && workspace.nets() == ["net"]);
    workspace.reset();
    assert!(workspace.blobs().is_empty() && workspace.nets().is_empty());
    assert_refused(workspace.run_net("net"), ErrorKind::NotFound, "net");
    Ok(())
}

#[test]
fn workspaces_share_nothing_with_each_other_or_the_caller() -> Result<()> {
    let (first, second, x) = (Workspace::new(), Workspace::new(), tensor::<f32>(&[-1.0]));
    first.feed("x", &x)?;
    first.feed("list", vec![x.clone()])?;
    second.feed("x", first.fetch("x")?)?;
    let fetched = first.fetch("x")?;
    first.create_net("net", [rectify("x")])?;
    first.run_net("net")?;
    first.run(Op::new("add.each_in_place").blob("a", "list").blobs("b", ["x"]))?;
    assert_eq!(values(first.fetch("x")?), [0.0]);
    drop(first);
    assert_eq!([values(&x), values(fetched), values(second.fetch("x")?)], [[-1.0]; 3]);
    assert!(second.nets().is_empty());
    assert_refused(
        second.run(Op::new("relu.forward_in_place").constant("x", &x)),
        ErrorKind::Type,
        "x",
    );
    Ok(())
}

#[test]
fn scopes_nest_reenter_unwind_and_belong_to_one_thread() {
    let [outer, inner] = ["outer", "inner"].map(|name| {
        let workspace = Workspace::new();
        workspace.feed(name, true).map(|()| workspace).unwrap()
    });
    let current = || Workspace::with_current(|workspace| Ok(workspace.blobs().remove(0)));
    outer.enter(|| {
        inner.enter(|| {
            assert_eq!(outer.enter(current).unwrap(), "outer");
            assert_eq!(current().unwrap(), "inner");
        });
        assert!(catch_unwind(AssertUnwindSafe(|| inner.enter(|| panic!("in a scope")))).is_err());
        assert_eq!(current().unwrap(), "outer");
        assert!(thread::spawn(current).join().unwrap().is_err());
    });
    assert_refused(current(), ErrorKind::NotFound, "workspace");
}

#[test]
fn an_override_may_use_the_workspace_and_a_panic_leaves_it_whole() -> Result<()> {
    let workspace = Workspace::new();
    workspace.feed("x", tensor::<f16>(&[1.0, 3.0]).reshape(&[1, 1, 2])?)?;
    let pool = Op::new("avg_pool.forward").blob("x", "x").blob("y", "y");
    workspace.create_net("net", [pool.constant("avg_pool", Value::object(AvgPool::new(2)))])?;
    let guard = DynBackend::named("cpu.f16")?.install(Override::of("avg_pool").all(|_| {
        Workspace::with_current(|workspace| {
            assert_refused(workspace.run_net("net"), ErrorKind::MutableBorrow, "net");
            workspace.feed("seen", workspace.fetch("x")?)
        })?;
        panic!("in a net")
    }))?;
    assert!(
        catch_unwind(AssertUnwindSafe(|| workspace.enter(|| workspace.run_net("net")))).is_err()
    );
    assert_eq!(workspace.blobs(), ["seen", "x"]);
    drop(guard);
    workspace.run_net("net")?;
    assert_eq!(values(workspace.fetch("y")?), [2.0]);
    Ok(())
}

#[test]
fn threads_run_their_own_nets_on_shared_blobs() -> Result<()> {
    let workspace = Workspace::new();
    workspace.feed("one", tensor::<f32>(&[1.0]))?;
    let count = |name: &str| {
        workspace.feed(name, tensor::<f32>(&[0.0]))?;
        workspace
            .create_net(name, [Op::new("add.forward_in_place").blob("a", name).blob("b", "one")])?;
        (0..500).try_for_each(|_| workspace.run_net(name))?;
        workspace.fetch(name).map(values)
    };
    let counts = thread::scope(|scope| {
        ["a", "b", "c"].map(|name| scope.spawn(move || count(name))).map(|it| it.join().unwrap())
    });
    counts.into_iter().try_for_each(|count| count.map(|count| assert_eq!(count, [500.0])))
}
