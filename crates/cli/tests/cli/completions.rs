//! The scripts that complete commands in a shell.

use std::process::Command;

use crate::sandbox::Sandbox;

#[test]
fn bash_completes_commands_options_and_values() {
    let sandbox = Sandbox::new();
    sandbox.write("tenon.bash", sandbox.succeed("completions bash").stdout);
    let complete = |words: &str| {
        let script = r#"source tenon.bash; COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1))
            _tenon tenon "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}"; echo "${COMPREPLY[*]}""#;
        let mut bash = Command::new("bash");
        let output = bash.args(["-c", script, "bash"]).args(words.split(' ')).current_dir(sandbox.path("")).output();
        String::from_utf8(output.unwrap().stdout).unwrap().trim().to_owned()
    };
    assert_eq!(complete("tenon calib"), "calibrate");
    assert_eq!(complete("tenon build --device cu"), "cuda");
    assert_eq!(complete("tenon trtexec --useDLAC"), "--useDLACore");
    assert_eq!(complete("tenon tensorRT_optimization --testF"), "--testFile");
}

#[test]
fn other_shells_get_a_script_too() {
    let sandbox = Sandbox::new();
    for shell in ["zsh", "fish", "elvish", "powershell"] {
        let script = sandbox.succeed(&format!("completions {shell}")).stdout;
        assert!(script.contains("gpu-arch") && script.contains("allowGPUFallback"), "{shell}");
    }
    sandbox.refuse("completions csh", 2, &["csh", "bash"]);
}
