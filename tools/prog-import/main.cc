#include "lib/cli/tool.h"

// Every tool reads model files, so this one has only to write what the front end has read.
int main(int argc, char** argv) {
  return preflight::RunTool(
      argc, argv,
      {
          .name = "prog-import",
          .usage = "[FILE...]\n"
                   "Reads an ONNX model, a Paddle program (ProgramDesc or PIR) or a .pt2, and writes a Job.\n"
                   "The weights stay in their files: the Job has their shapes and checksums,\n"
                   "and prog-export gets them back.",
          .examples = "prog-import model.onnx > model.txtpb\n"
                      "prog-import train.pdmodel --format=summary\n"
                      "prog-import joint.pt2 --format=binary | buf-liveness --budget=80GiB",
      });
}
