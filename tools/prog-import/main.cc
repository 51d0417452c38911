#include "lib/cli/tool.h"

// Every tool reads model files, so this one has only to write what the front end has read.
int main(int argc, char** argv) {
  return preflight::RunTool(
      argc, argv,
      {
          .name = "prog-import",
          .usage = "[FILE...]\n"
                   "Reads an ONNX model and writes it as a Job. The weights stay in their files:\n"
                   "the Job has their shapes and checksums, and prog-export gets them back.",
          .examples = "prog-import model.onnx > model.txtpb\n"
                      "prog-import model.onnx --format=summary\n"
                      "prog-import model.onnx --format=binary | buf-liveness --dim=batch=8",
      });
}
