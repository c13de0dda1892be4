// Starts `octoflow lsp` for .flow files.
const { workspace } = require("vscode");
const { LanguageClient } = require("vscode-languageclient/node");

let client;

exports.activate = () => {
  const [command, ...args] = workspace.getConfiguration("octoflow").get("command");
  const documentSelector = ["file", "untitled"].map((scheme) => ({ scheme, language: "octoflow" }));
  client = new LanguageClient("octoflow", "OctoFlow", { command, args }, { documentSelector });
  return client.start();
};

exports.deactivate = () => client?.stop();
