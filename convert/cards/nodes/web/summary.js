// Shows each node's summary on the node. It holds text from files, so it is only ever a text area's value.
import { app } from "../../scripts/app.js";

const NODES = ["CkptConvertLoad", "CkptConvertInspect"];

app.registerExtension({
  name: "ckpt-convert.summary",
  nodeCreated(node) {
    if (!NODES.includes(node.comfyClass)) return;
    const area = document.createElement("textarea");
    area.className = "comfy-multiline-input";
    area.readOnly = true;
    area.placeholder = "Run the workflow to see the summary.";
    const widget = node.addDOMWidget("summary", "summary", area, { serialize: false, getMinHeight: () => 110 });
    widget.serialize = false; // it names the user's own files, and workflows get shared
    const onExecuted = node.onExecuted;
    node.onExecuted = function (output) {
      onExecuted?.call(this, output);
      area.value = output.summary.join("\n");
    };
  },
});
