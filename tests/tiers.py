"""Which tests have which marker, by the start of their path below `tests/`. CONTRIBUTING.md says who runs which."""

TIERS = {
    "framework": (
        "It needs Paddle, MindSpore or PyTorch. So does a test that takes a fixture such as `paddle_run`.",
        (
            "frameworks/",
            "suites/",
            "trainers/",
            "golden/test_mindspore",
            "golden/test_paddle",
            "audit/test_script",
        ),
    ),
    "slow": (
        "It starts many processes or a server, or tries many examples.",
        (
            *("audit/", "launch/", "test_examples", "test_pytest_plugin", "test_demo", "test_docs"),
            *(
                "execution/test_differential",
                "execution/test_properties",
                "execution/test_ray",
                "execution/test_workers",
            ),
            *(
                "execution/test_purity",
                "execution/test_logical",
                "execution/test_open_files",
                "scope/test_unseen",
            ),
            *(
                "shards/test_s3",
                "shards/test_cache",
                "shards/test_remote",
                "shards/test_size",
                "shards/test_against",
            ),
            *("scope/test_process_wide", "pipeline/test_streaming_libraries"),
        ),
    ),
    "interpreter": (
        "Its result can differ between Pythons: it rests on bytecode, syntax, memory layouts or the standard library.",
        (
            *(
                "scope/",
                "patching/",
                "golden/",
                "scan/",
                "pipeline/test_rows",
                "record/test_digest",
                "test_seed",
            ),
            *(
                "execution/test_workers",
                "execution/test_purity",
                "execution/test_sandbox",
                "execution/test_start",
            ),
            *(
                "launch/test_runner",
                "launch/test_children",
                "launch/test_private_view",
                "audit/test_command",
                "test_demo",
            ),
        ),
    ),
    "bounds": (
        "Its result can differ with the version of a framework or another dependency.",
        (
            *("frameworks/paddle/", "frameworks/opencv/", "frameworks/test_sampler", "launch/test_resume.py"),
            *(
                "frameworks/mindspore/test_dataset",
                "frameworks/mindspore/test_stock",
                "frameworks/mindspore/test_sources",
            ),
            *(
                "frameworks/mindspore/test_joins",
                "frameworks/mindspore/test_run.py",
                "frameworks/mindspore/test_run_resume",
            ),
            *("shards/", "pipeline/", "record/test_recording", "test_pytest_plugin", "test_tensors"),
        ),
    ),
}
