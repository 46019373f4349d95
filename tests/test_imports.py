from tests.support import python


def test_the_light_packages_load_nothing_but_torch():
    code = """
        import sys, torch
        before = {name.partition(".")[0] for name in sys.modules}
        from arpo.estimators import HSIC
        import arpo.gate, arpo.kernels
        HSIC()(torch.randn(9, 2, requires_grad=True), torch.randn(9)).backward()
        after = {name.partition(".")[0] for name in sys.modules}
        print(sorted(after - before - sys.stdlib_module_names), "torch._dynamo" in sys.modules)
    """
    assert python(code) == "['arpo'] False"


def test_inspect_and_a_mistyped_key_do_not_load_torch():
    code = """
        import sys
        from typer.testing import CliRunner
        from arpo.cli._app import app
        commands = ["inspect", "arpo/data/demo/films.tsv"], ["fit", "--demo", "trian.steps=1"]
        codes = [CliRunner().invoke(app, command).exit_code for command in commands]
        print(codes, "torch" in sys.modules)
    """
    assert python(code) == "[0, 2] False"


def test_help_does_not_load_torch():
    assert python("import sys, arpo.cli; print('torch' in sys.modules)") == "False"
