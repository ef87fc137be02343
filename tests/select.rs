//! Transport evaluation, on capability tables.

#[path = "support/hardware.rs"]
mod hardware;
#[path = "support/seeded.rs"]
mod seeded;

use btl_uct::mem::Width;
use btl_uct::proto::select::{Atomics, Error, Filter, Limits, Lists, Plan, Rail, Route};
use btl_uct::proto::wire::{Class, LanePair, MAX_LANES, MAX_RAILS, Roles};
use hardware::{MLX5, MLX5_WITHOUT_DC, Node, Rank, VERBS, caps, lists};

/// The lanes that have `roles`, best first.
fn labels(plan: &Plan, roles: Roles) -> String {
    plan.with(roles).map(|lane| lane.offer.label()).collect::<Vec<_>>().join(" ")
}

fn chosen(node: &Node, domains: &str, transports: &str) -> String {
    labels(&node.plan(&lists(domains, transports)).unwrap(), Roles::MESSAGES)
}

fn soft_roce(machine: u8) -> Node {
    Node::new(machine).with_nic("rxe0", VERBS)
}

fn connectx(machine: u8) -> Node {
    Node::new(machine).with_nic("mlx5_0", MLX5)
}

mod filter {
    use super::*;

    #[test]
    fn a_list_means_the_same_however_it_is_typed() {
        for text in [
            "sysv,eth0",
            " sysv , eth0 ",
            "sysv,eth0,",
            "SysV,ETH0",
            "sysv,eth0\r\n",
            "sysv eth0",
            "\"sysv,,eth0\"",
        ] {
            assert_eq!(chosen(&Node::new(1), text, ""), "sysv/memory tcp/eth0", "{text:?}");
        }
        assert_eq!(chosen(&Node::new(1), " ,\r", " TCP,\r"), "tcp/lo tcp/eth0");
    }

    #[test]
    fn a_device_is_named_whole_with_or_without_its_port() {
        let node = Node::new(1).with_nic("mlx5_10", MLX5).with_nic("mlx5_1", MLX5);
        for text in ["mlx5_1", "mlx5_1:1", "MLX5_1:1"] {
            assert_eq!(chosen(&node, text, ""), "dc_mlx5/mlx5_1:1");
        }
        assert_eq!(chosen(&node, "^mlx5_1", "dc"), "dc_mlx5/mlx5_10:1");
        assert!(matches!(node.plan(&lists("mlx5", "")), Err(Error::Unknown { .. })));
        let filter = Filter::new(&lists("mlx5_1:1", "")).unwrap();
        let used = node.domains.iter().filter(|domain| filter.may_use_part_of(domain));
        assert!(used.map(|domain| &domain.name).eq(["mlx5_1"]));
    }

    #[test]
    fn order_is_priority() {
        let node = connectx(1).with_nic("mlx5_1", MLX5);
        assert_eq!(chosen(&node, "", "sysv,posix"), "sysv/memory");
        assert_eq!(chosen(&node, "sysv,posix", ""), "sysv/memory");
        assert_eq!(chosen(&node, "mlx5_0", "rc_verbs,dc_mlx5"), "rc_verbs/mlx5_0:1");
        assert_eq!(chosen(&node, "mlx5_1,mlx5_0", ""), "dc_mlx5/mlx5_1:1 dc_mlx5/mlx5_0:1");
    }

    #[test]
    fn any_admits_the_rest_and_keeps_shared_memory_ahead_of_nics() {
        let lanes = chosen(&soft_roce(1), "", "ud,any");
        assert_eq!(lanes, "posix/memory ud_verbs/rxe0:1 rc_verbs/rxe0:1 tcp/lo tcp/eth0");
        assert_eq!(chosen(&Node::new(1), "", "tcp,any"), "tcp/lo tcp/eth0 posix/memory");
    }

    #[test]
    fn a_caret_leaves_out_every_name_after_it() {
        assert_eq!(chosen(&Node::new(1), "^posix,eth0", ""), "tcp/lo");
        assert_eq!(chosen(&Node::new(1), "", " ^sm"), "tcp/lo tcp/eth0");
        assert_eq!(chosen(&connectx(1), "mlx5_0", "^dc,ud"), "rc_mlx5/mlx5_0:1");
    }

    #[test]
    fn a_caret_inside_a_list_is_an_error() {
        let expected =
            Error::Negation { parameter: "btl_uct_transports", value: "tcp,^posix".into() };
        assert_eq!(Filter::new(&lists("", "tcp,^posix")).unwrap_err(), expected);
    }

    #[test]
    fn none_turns_the_btl_off() {
        let filter = Filter::new(&lists("None", "")).unwrap();
        assert!(filter.is_off() && filter.worth_opening(&connectx(1).domains).is_empty());
    }

    #[test]
    fn unasked_on_a_node_without_rdma_nothing_is_opened() {
        let filter = Filter::new(&Lists::default()).unwrap();
        assert!(!filter.is_deliberate() && filter.worth_opening(&Node::new(1).domains).is_empty());
    }

    #[test]
    fn auto_takes_rdma_devices_of_any_name_and_the_rest_only_when_asked() {
        let node = Node::new(1).with_nic("rocep1s0", MLX5);
        let lanes = |domains: &str, requested| {
            labels(&node.plan(&Lists { requested, ..lists(domains, "") }).unwrap(), Roles::empty())
        };
        let everything = "posix/memory cma/memory dc_mlx5/rocep1s0:1 tcp/lo tcp/eth0";
        assert_eq!(lanes("auto", false), "dc_mlx5/rocep1s0:1");
        assert_eq!(lanes("auto", true), everything);
        assert_eq!(lanes("all", false), everything);
    }

    #[test]
    fn accelerator_domains_are_never_opened() {
        let node = Node::new(1).with_domain("cuda_cpy", "cuda_cpy", "cuda", &[]);
        let filter = Filter::new(&lists("all", "")).unwrap();
        assert_eq!(filter.worth_opening(&node.domains), Node::new(1).domains);
    }

    #[test]
    fn an_unknown_name_is_quoted_beside_the_valid_ones() {
        for (settings, words) in [
            (lists("posix,Psix", ""), ["btl_uct_memory_domains", "\"Psix\"", "rxe0:1"]),
            (lists("", "rc_verb"), ["btl_uct_transports", "\"rc_verb\"", "rc_verbs"]),
            (
                Lists { connection_domains: "wifi".into(), ..lists("", "") },
                ["btl_uct_connection_domains", "\"wifi\"", "eth0"],
            ),
        ] {
            let message = soft_roce(1).plan(&settings).unwrap_err().to_string();
            assert!(words.iter().all(|word| message.contains(word)), "{message}");
        }
    }

    #[test]
    fn a_missing_device_warns_only_if_no_other_named_device_is_here() {
        let node = soft_roce(1);
        let warnings = |text| {
            Filter::new(&lists(text, ""))
                .unwrap()
                .check(&node.domains, &node.offers)
                .map(|all| all.len())
        };
        assert_eq!(warnings("mlx5_0,rxe0"), Ok(0));
        assert_eq!(warnings("^mlx5_0"), Ok(0));
        assert_eq!(warnings("mlx5_0,posix"), Ok(1));
        assert!(warnings("mlx5_0").is_err());
    }

    #[test]
    fn a_port_that_is_down_is_an_error_only_when_named() {
        let node = Node::new(1).with_nic("mlx5_0", &[]);
        for text in ["mlx5_0", "mlx5_0:1"] {
            assert_eq!(node.plan(&lists(text, "")).unwrap_err(), Error::PortDown("mlx5_0".into()));
        }
        assert_eq!(chosen(&node, "", ""), "posix/memory tcp/lo tcp/eth0");
    }
}

mod site {
    use super::*;
    use btl_uct::proto::select::{Ports, Site};

    fn node() -> Node {
        let node = Node::new(1).with_ip("eth1", [10, 1, 2, 3]);
        node.with_nic("mlx5_0", MLX5).with_nic("mlx5_1", MLX5)
    }

    /// `rules` is as `UCX_TLS=rc include=eth0`.
    fn with_rules(rules: &str, domains: &str, transports: &str) -> Lists {
        let value = |name| {
            let mut all = rules.split(' ').filter_map(|rule| rule.split_once('='));
            all.find(|(its_name, _)| *its_name == name).map_or("", |(_, value)| value).into()
        };
        let (ucx_tls, ucx_net_devices) = (value("UCX_TLS"), value("UCX_NET_DEVICES"));
        let (tcp_if_include, tcp_if_exclude) = (value("include"), value("exclude"));
        Lists {
            site: Site { ucx_tls, ucx_net_devices, tcp_if_include, tcp_if_exclude },
            ..lists(domains, transports)
        }
    }

    fn messages(rules: &str, domains: &str, transports: &str) -> String {
        let lanes =
            labels(&node().plan(&with_rules(rules, domains, transports)).unwrap(), Roles::MESSAGES);
        lanes.replace("/memory", "").replace("/mlx5_", "/").replace(":1", "")
    }

    #[test]
    fn each_rule_applies_to_the_lanes_that_it_can_name() {
        for (rules, lanes) in [
            (
                "UCX_TLS=all UCX_NET_DEVICES=all",
                "posix dc_mlx5/0 dc_mlx5/1 tcp/lo tcp/eth0 tcp/eth1",
            ),
            ("UCX_NET_DEVICES=mlx5_1:1", "posix dc_mlx5/1"),
            ("UCX_NET_DEVICES=^mlx5_0:1,eth0", "posix dc_mlx5/1 tcp/lo tcp/eth1"),
            ("UCX_TLS=rc,sm", "posix rc_mlx5/0 rc_mlx5/1"),
            ("UCX_TLS=rc_v,cuda,self", "rc_verbs/0 rc_verbs/1"),
            ("UCX_TLS=\\ud_verbs", "ud_verbs/0 ud_verbs/1"),
            ("UCX_TLS=^ib,mm exclude=lo,10.1.0.0/16", "tcp/eth0"),
            ("UCX_TLS=^dc,rc,tcp", "posix ud_mlx5/0 ud_mlx5/1"),
            ("UCX_TLS=sysv", "sysv"),
            ("include=10.0.0.0/8", "posix dc_mlx5/0 dc_mlx5/1 tcp/eth1"),
        ] {
            assert_eq!(messages(rules, "", ""), lanes, "{rules}");
        }
    }

    #[test]
    fn our_lists_override_a_rule_that_would_leave_nothing_of_what_they_name() {
        for (rules, domains, transports, lanes) in [
            ("exclude=eth0", "eth0", "", "tcp/eth0"),
            ("exclude=eth0", "tcp", "", "tcp/lo tcp/eth1"),
            ("UCX_TLS=rc exclude=lo,eth0", "", "tcp", "tcp/eth1"),
            ("UCX_NET_DEVICES=mlx5_0:1", "10.1.0.0/16", "", "tcp/eth1"),
            ("UCX_NET_DEVICES=mlx5_0:1 UCX_TLS=rc_x", "mlx5_1", "", "rc_mlx5/1"),
            ("UCX_NET_DEVICES=mlx5_0:1", "^posix", "", "dc_mlx5/0"),
            ("UCX_TLS=rc include=eth0", "all", "^dc,rc,ud", "posix tcp/lo tcp/eth0 tcp/eth1"),
        ] {
            assert_eq!(
                messages(rules, domains, transports),
                lanes,
                "{rules} {domains} {transports}"
            );
        }
    }

    #[test]
    fn connection_requests_follow_the_rules_too() {
        let carriers = |rules| {
            labels(&node().plan(&with_rules(rules, "mlx5_0", "")).unwrap(), Roles::CONNECTION)
        };
        assert_eq!(carriers("UCX_TLS=rc_x"), "ud_mlx5/mlx5_0:1");
        assert_eq!(carriers("UCX_TLS=rc_mlx5,tcp:aux include=eth1"), "tcp/eth1");
    }

    #[test]
    fn a_peer_that_the_rules_cut_off_is_told_which_rule() {
        let launch =
            |machine| Node::new(machine).launch(&with_rules("exclude=eth0", "", "")).unwrap();
        let reason = launch(1).route(&launch(2)).unwrap_err();
        assert!(reason.contains("tcp/eth0: btl_tcp_if_exclude leaves it out"), "{reason}");
    }

    #[test]
    fn a_subnet_that_cannot_be_read_is_named() {
        for (settings, parameter) in [
            (with_rules("include=10.1.0.0/33", "", ""), "btl_tcp_if_include"),
            (lists("posix,10.1.0.0/33", ""), "btl_uct_memory_domains"),
        ] {
            let value = "10.1.0.0/33".into();
            assert_eq!(node().plan(&settings).unwrap_err(), Error::Subnet { parameter, value });
        }
    }

    #[test]
    fn transports_that_let_other_users_in_open_only_by_name() {
        for (domains, transports) in
            [("all", "all"), ("^posix", "any"), ("tcp", "^tcp"), ("", "sm,tcp")]
        {
            let plan = node().plan(&lists(domains, transports)).unwrap_or_default();
            let lanes = labels(&plan, Roles::empty());
            assert!(!lanes.contains("sysv") && !lanes.contains("ucx_tcp"), "{lanes}");
        }
        assert_eq!(messages("", "eth0,sysv", "any,ucx_tcp"), "sysv tcp/eth0 ucx_tcp/eth0");
    }

    #[test]
    fn ports_are_read_as_people_type_them() {
        let range = |text| Ports::parse("ports", text).map(|ports| ports.map(|ports| ports.range));
        assert_eq!(range("20000-20999"), Ok(Some(20000..=20999)));
        assert_eq!(range("20000 - 20001"), Ok(Some(20000..=20001)));
        assert_eq!(range("4000"), Ok(Some(4000..=4000)));
        assert_eq!([range("Auto"), range("0")], [Ok(None), Ok(None)]);
        assert!(
            ["9-8", "70000", "1-2-3", "many", "-5"].into_iter().all(|text| range(text).is_err())
        );
    }
}

mod contact {
    use super::*;
    use btl_uct::proto::select::Contact;

    fn contact(node: impl Fn(u8) -> Node, domains: &str) -> Contact {
        let [here, there] =
            [1, 2].map(|machine| node(machine).launch(&lists(domains, "")).unwrap());
        Contact::new(&here.plan, (&here.worker_address, &there.worker_address), Roles::MESSAGES)
            .unwrap()
    }

    fn with_speeds(speeds: &[u32]) -> impl Fn(u8) -> Node {
        move |machine| {
            speeds.iter().enumerate().fold(Node::bare(machine), |node, (n, &speed)| {
                node.with_interface(&format!("eth{n}"), &format!("10.0.{n}.{machine}/24"), speed)
            })
        }
    }

    #[test]
    fn each_address_is_tried_once_by_the_users_order_and_then_by_speed() {
        let order = |domains| {
            let paths = contact(with_speeds(&[1000, 0, 25_000]), domains).paths;
            paths.into_iter().map(|path| path.devices.join("-")).collect::<Vec<_>>().join(" ")
        };
        assert_eq!(order(""), "eth2-eth2 eth0-eth0 eth1-eth1");
        assert_eq!(order("eth1,tcp"), "eth1-eth1 eth2-eth2 eth0-eth0");
    }

    #[test]
    fn stripes_take_up_to_three_more_interfaces_of_the_same_known_speed() {
        let stripes = |speeds: &[u32]| {
            let contact = contact(with_speeds(speeds), "");
            let stripes = contact.stripes_beside(&contact.paths[0]);
            stripes.iter().map(|path| &*path.devices[0]).collect::<Vec<_>>().join(" ")
        };
        assert_eq!(stripes(&[10_000, 1000, 10_000]), "eth2");
        assert_eq!(stripes(&[0, 0]), "");
        assert_eq!(stripes(&[1000; 6]), "eth1 eth2 eth3");
    }

    #[test]
    fn ipv6_is_a_second_way_on_the_same_interface_and_never_a_stripe() {
        let node = |machine| {
            with_speeds(&[1000])(machine).with_interface(
                "eth0",
                &format!("2001:db8::{machine}/64"),
                1000,
            )
        };
        let both = contact(node, "");
        assert!(
            both.paths
                .iter()
                .map(|path| path.remote.to_string())
                .eq(["10.0.0.2:20000", "[2001:db8::2]:20000"])
        );
        assert!(both.stripes_beside(&both.paths[0]).is_empty());
        assert!(contact(node, "2001:db8::/32").paths.iter().all(|path| path.local.is_ipv6()));
    }
}

mod plan {
    use super::*;

    #[test]
    fn a_plain_node_gives_each_role_to_one_kind_of_lane_and_says_why_others_lost() {
        let plan = Node::new(1).rank().plan;
        assert_eq!(labels(&plan, Roles::COPY), "cma/memory");
        assert_eq!(labels(&plan, Roles::IN_PLACE), "tcp/lo tcp/eth0");
        assert_eq!(labels(&plan, Roles::RDMA), "");
        let plan = Node::new(1).plan(&lists("posix,sysv", "")).unwrap();
        assert!(plan.losers.contains(&"sysv/memory: posix/memory ranks higher".into()));
    }

    #[test]
    fn tcp_alone_works_where_loopback_is_the_only_interface() {
        assert_eq!(chosen(&Node::bare(1), "tcp", ""), "tcp/lo");
    }

    #[test]
    fn rc_connects_over_ud_and_else_over_tcp() {
        let carriers = |node: &Node, transports, connection: &str| {
            let settings =
                Lists { connection_domains: connection.into(), ..lists("rxe0", transports) };
            labels(&node.plan(&settings).unwrap(), Roles::CONNECTION)
        };
        assert_eq!(carriers(&soft_roce(1), "", ""), "ud_verbs/rxe0:1");
        assert_eq!(carriers(&soft_roce(1), "rc", ""), "tcp/lo tcp/eth0");
        assert_eq!(carriers(&soft_roce(1), "", "eth0"), "tcp/eth0");
        assert_eq!(carriers(&Node::bare(1).with_nic("rxe0", &["rc_verbs"]), "", ""), "tcp/lo");
    }

    #[test]
    fn a_lane_opened_for_connections_carries_no_messages() {
        assert_eq!(chosen(&soft_roce(1), "rxe0", "rc"), "rc_verbs/rxe0:1");
    }

    #[test]
    fn dc_needs_no_other_lane_and_no_loser_is_opened() {
        let (filter, mut opened) = (Filter::new(&lists("mlx5_0", "")).unwrap(), Vec::new());
        let plan = Plan::new(&filter, &connectx(1).offers, 0, |offer| {
            opened.push(offer.label());
            Ok(caps(&offer.resource.transport))
        });
        assert_eq!(opened, ["dc_mlx5/mlx5_0:1"]);
        assert_eq!(plan.unwrap().lanes[0].roles, Roles::MESSAGES | Roles::RDMA | Roles::ATOMICS);
    }

    #[test]
    fn without_dc_the_mlx5_transports_beat_the_verbs_ones() {
        let node = Node::new(1).with_nic("mlx5_0", MLX5_WITHOUT_DC);
        assert_eq!(chosen(&node, "mlx5_0", ""), "rc_mlx5/mlx5_0:1 ud_mlx5/mlx5_0:1");
    }

    #[test]
    fn with_no_lane_for_messages_the_error_gives_the_reason() {
        let unconnectable = Lists { connection_domains: "none".into(), ..lists("rxe0", "rc") };
        for (settings, reason) in [
            (unconnectable, "rc_verbs/rxe0:1: btl_uct_connection_domains leaves no lane"),
            (lists("cma", ""), "cma/memory: it carries no messages"),
            (lists("posix", "tcp"), "posix/memory: btl_uct_transports leaves it out"),
        ] {
            let message = soft_roce(1).plan(&settings).unwrap_err().to_string();
            assert!(message.contains(reason), "{message}");
        }
    }

    #[test]
    fn a_node_with_more_devices_than_a_worker_address_holds_uses_the_first() {
        let nics = (0..8).fold(Node::new(1), |node, n| node.with_nic(&format!("rxe{n}"), VERBS));
        let node = (0..40).fold(nics, |node, n| node.with_ip(&format!("veth{n}"), [10, 0, n, 1]));
        let plan = node.rank().plan;
        assert_eq!((plan.lanes.len(), plan.with(Roles::RDMA).count()), (MAX_LANES, MAX_RAILS));
    }

    #[test]
    fn a_job_within_a_node_keeps_atomics_on_the_cpu_unless_it_names_only_the_device() {
        let (mixed, device) = (soft_roce(1).rank().plan, soft_roce(1).plan(&lists("rxe0", "")));
        assert!(mixed.atomics(false).is_none() && mixed.atomics(true).is_some());
        assert!(device.unwrap().atomics(false).is_some());
    }

    #[test]
    fn limits_follow_the_best_lane_and_the_longest_frame() {
        let limits = |domains| Limits::new(&soft_roce(1).plan(&lists(domains, "")).unwrap());
        let shared = Limits {
            reaches_gpus: false,
            eager_limit: 8256,
            max_send_size: 8256,
            latency: 1,
            bandwidth: 96_000,
            has_network: false,
        };
        assert_eq!(limits("posix,cma"), shared);
        assert_eq!(limits("all"), Limits { max_send_size: 130 << 10, has_network: true, ..shared });
        assert_eq!((limits("tcp").eager_limit, limits("tcp").latency), ((64 << 10) + 128, 10));
        assert_eq!(limits("rxe0").eager_limit, 8255);
    }
}

mod route {
    use super::*;

    fn described(from: &Rank, to: &Rank) -> String {
        from.route(to).unwrap().describe(&from.plan)
    }

    fn devices<'a>(from: &'a Rank, to: &'a Rank, pair: LanePair) -> [&'a str; 2] {
        [&from.lane(pair.local).device, &to.lane(pair.remote).device]
    }

    #[test]
    fn shared_memory_serves_the_node_and_verbs_the_rest() {
        let (here, there) = (soft_roce(1).rank(), soft_roce(2).rank());
        assert_eq!(
            described(&here, &here),
            "messages posix/memory; put and get software (large: cma/memory); \
             atomics native (32-bit: software)"
        );
        assert_eq!(
            described(&here, &there),
            "messages rc_verbs/rxe0:1; put and get native (rc_verbs/rxe0:1); \
             atomics native (32-bit: software); connections over ud_verbs/rxe0:1"
        );
    }

    #[test]
    fn dc_is_native_throughout_without_connection_requests() {
        assert_eq!(
            described(&connectx(1).rank(), &connectx(2).rank()),
            "messages dc_mlx5/mlx5_0:1; put and get native (dc_mlx5/mlx5_0:1); atomics native"
        );
    }

    #[test]
    fn a_node_without_a_nic_is_reached_over_tcp_and_cannot_do_its_peers_atomics() {
        let (with, without) = (connectx(1).rank(), Node::new(2).rank());
        assert_eq!(
            described(&with, &without),
            "messages tcp/eth0; put and get software (large: tcp/eth0); atomics software"
        );
        assert!(matches!(
            without.route(&with).unwrap().atomics,
            Atomics::Native { lanes: None, .. }
        ));
    }

    #[test]
    fn devices_pair_off_whatever_their_names() {
        let here = soft_roce(1).with_nic("rxe1", VERBS).rank();
        let there = Node::new(2).with_nic("rocep1", VERBS).with_nic("rocep2", VERBS).rank();
        let rails = here.route(&there).unwrap().rails.into_iter().flatten();
        let rails: Vec<_> =
            rails.map(|rail| (devices(&here, &there, rail.lanes), rail.key_slot)).collect();
        assert_eq!(rails, [(["rxe0:1", "rocep1:1"], 0), (["rxe1:1", "rocep2:1"], 1)]);
    }

    #[test]
    fn rc_is_not_used_when_no_connection_lane_reaches() {
        let (here, there) = (soft_roce(1).rank(), soft_roce(2).rank());
        let only_rc = |pair: LanePair| here.lane(pair.local).transport == "rc_verbs";
        let reason = Route::new(&here.plan, &here.worker_address, &there.worker_address, only_rc)
            .unwrap_err();
        assert!(reason.contains("node2"), "{reason}");
    }

    #[test]
    fn queues_of_another_geometry_are_avoided_or_explained() {
        let retuned = |mut rank: Rank| {
            rank.worker_address.lanes[0].geometry[0] *= 2;
            rank
        };
        let rank = Node::new(1).rank();
        assert!(described(&rank, &retuned(rank.clone())).starts_with("messages tcp/lo"));
        let rank = Node::bare(1).launch(&lists("posix", "")).unwrap();
        let reason = rank.route(&retuned(rank.clone())).unwrap_err();
        assert!(reason.contains("posix/memory has other queue sizes"), "{reason}");
    }

    #[test]
    fn a_bridge_with_the_same_address_on_both_nodes_is_not_used() {
        let bridged = |machine| Node::bare(machine).with_ip("docker0", [172, 17, 0, 1]);
        let [here, there] = [1, 2].map(|n| bridged(n).with_ip("eth0", [192, 0, 2, n]).rank());
        assert_eq!(devices(&here, &there, here.route(&there).unwrap().messages), ["eth0"; 2]);
        assert!(bridged(1).rank().route(&bridged(2).rank()).is_err());
    }

    #[test]
    fn a_common_subnet_beats_a_common_interface_name() {
        let here = Node::new(1).rank();
        let there =
            Node::bare(2).with_ip("eth0", [10, 0, 0, 2]).with_ip("eth1", [192, 0, 2, 2]).rank();
        assert_eq!(devices(&here, &there, here.route(&there).unwrap().messages), ["eth0", "eth1"]);
    }

    #[test]
    fn a_nic_owns_only_aligned_words_of_the_widths_that_it_has() {
        let owns = |node: fn(u8) -> Node| {
            let atomics = node(1).rank().route(&node(2).rank()).unwrap().atomics;
            [(Width::Bits64, 8), (Width::Bits64, 4), (Width::Bits32, 4), (Width::Bits32, 2)]
                .map(|(width, address)| atomics.is_native(width, address))
        };
        assert_eq!(owns(soft_roce), [true, false, false, false]);
        assert_eq!(owns(connectx), [true, false, true, false]);
        assert_eq!(owns(Node::new), [false; 4]);
    }
}

mod properties {
    use super::*;
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::sample::{select, subsequence};

    fn node() -> impl Strategy<Value = Node> {
        let nic = select(&[VERBS, MLX5, MLX5_WITHOUT_DC, &["rc_verbs"], &["ud_verbs"], &[]][..]);
        (1..3u8, vec(nic, 0..7)).prop_map(|(machine, nics)| {
            let add = |node: Node, (n, nic)| node.with_nic(&format!("mlx5_{n}"), nic);
            nics.into_iter().enumerate().fold(Node::new(machine), add)
        })
    }

    fn list(names: &'static [&str]) -> impl Strategy<Value = String> {
        let names = subsequence(names, 0..4).prop_shuffle();
        (select(&["", "", "^"][..]), names)
            .prop_map(|(sign, names)| sign.to_owned() + &names.join(","))
    }

    fn settings() -> impl Strategy<Value = Lists> {
        let domains = list(&["auto", "all", "posix", "sysv", "cma", "tcp", "mlx5_0", "mlx5_1:1"]);
        let transports = list(&["any", "sm", "sysv", "tcp", "rc", "dc", "ud", "rc_verbs"]);
        (domains, transports, list(&["auto", "tcp", "mlx5_0"]), any::<bool>()).prop_map(
            |(memory_domains, transports, connection_domains, requested)| Lists {
                memory_domains,
                transports,
                connection_domains,
                requested,
                ..Lists::default()
            },
        )
    }

    fn rank() -> impl Strategy<Value = Rank> {
        (node(), settings())
            .prop_map(|(node, lists)| node.launch(&lists).unwrap_or_else(|_| node.rank()))
    }

    proptest! {
        #![proptest_config(seeded::cases(400))]

        #[test]
        fn any_text_gives_a_plan_or_an_error_about_a_setting(text in "[\\^,;: \"a-z0-9_é\r]{0,12}", which in 0..2) {
            let settings = if which == 0 { lists(&text, "") } else { lists("", &text) };
            match soft_roce(1).plan(&settings) {
                Ok(plan) => prop_assert!(plan.with(Roles::MESSAGES).next().is_some()),
                Err(error) => prop_assert!(error.to_string().contains("btl_uct_")),
            }
        }

        #[test]
        fn every_offer_is_a_lane_or_a_loser_with_a_reason(node in node(), settings in settings()) {
            let mut accounted = match node.plan(&settings) {
                Ok(plan) => plan.lanes.iter().map(|lane| lane.offer.label()).chain(plan.losers).collect(),
                Err(Error::NoLane(losers)) => losers,
                Err(_) => return Err(TestCaseError::reject("a name is not on the node")),
            };
            accounted.iter_mut().for_each(|line| line.truncate(line.find(": ").unwrap_or(line.len())));
            let mut offered: Vec<_> = node.offers.iter().map(|offer| offer.label()).collect();
            accounted.sort();
            offered.sort();
            prop_assert_eq!(accounted, offered);
        }

        #[test]
        fn a_plan_can_connect_its_lanes_and_its_limits_fit(Rank { plan, .. } in rank()) {
            let needs_wireups = plan.lanes.iter().any(|lane| lane.needs_wireup());
            prop_assert!(!needs_wireups || plan.with(Roles::CONNECTION).any(|lane| !lane.needs_wireup()));
            prop_assert!(plan.with(Roles::RDMA).zip(0..).all(|(lane, slot)| lane.key_slot == Some(slot)));
            let (limits, best) = (Limits::new(&plan), plan.with(Roles::MESSAGES).next().unwrap());
            prop_assert!(limits.eager_limit <= best.caps.am_bcopy.min(limits.max_send_size));
        }

        #[test]
        fn a_route_has_only_lanes_that_reach_and_have_the_role(here in rank(), there in rank(), cuts: u64) {
            let is_cut = |pair: LanePair| (cuts & cuts >> 32) >> ((pair.local * 5 + pair.remote) % 32) & 1 == 1;
            let reaches = |pair| here.reaches(&there, pair) && !is_cut(pair);
            let route = match Route::new(&here.plan, &here.worker_address, &there.worker_address, reaches) {
                Ok(route) => route,
                Err(reason) => {
                    prop_assert!(reason.contains(&there.worker_address.host));
                    return Ok(());
                }
            };
            let atomics = if let Atomics::Native { lanes, .. } = route.atomics { lanes } else { None };
            let uses = [
                (Some(route.messages), Roles::MESSAGES),
                (route.wireup, Roles::CONNECTION),
                (route.copy, Roles::COPY),
                (route.in_place.then_some(route.messages), Roles::IN_PLACE),
                (atomics, Roles::ATOMICS),
            ];
            let rails = route.rails.map(|rail| (rail.map(|rail| rail.lanes), Roles::RDMA));
            for (pair, role) in uses.into_iter().chain(rails).filter_map(|(pair, role)| Some((pair?, role))) {
                let (near, far) = (here.lane(pair.local), there.lane(pair.remote));
                prop_assert!(reaches(pair) && near.transport == far.transport);
                prop_assert!((near.roles & far.roles).contains(role));
                prop_assert!(route.wireup.is_some() || caps(&near.transport).connects_to_iface);
            }
            for Rail { lanes: pair, key_slot: slot, .. } in route.rails.into_iter().flatten() {
                prop_assert_eq!(there.lane(pair.remote).key_slot, Some(slot));
                prop_assert_ne!(here.plan.lanes[usize::from(route.messages.local)].class, Class::Shared);
            }
        }

        #[test]
        fn if_one_rank_reaches_another_so_does_that_one_reach_it(here in rank(), there in rank()) {
            prop_assert_eq!(here.route(&there).is_ok(), there.route(&here).is_ok());
        }

        #[test]
        fn all_origins_agree_with_a_target_on_its_atomics(target in rank(), origins in vec(rank(), 3)) {
            let own = target.route(&target).unwrap().atomics;
            for route in origins.iter().filter_map(|origin| origin.route(&target).ok()) {
                for (width, address) in [(Width::Bits32, 4), (Width::Bits64, 4), (Width::Bits64, 8)] {
                    prop_assert_eq!(route.atomics.is_native(width, address), own.is_native(width, address));
                }
                if let Atomics::Native { lanes: Some(pair), key_slot, .. } = route.atomics {
                    prop_assert_eq!(Some(pair.remote), target.worker_address.atomics.map(|native| native.lane));
                    prop_assert_eq!(Some(key_slot), target.lane(pair.remote).key_slot);
                }
            }
        }
    }
}
