#include "lib/formats/formats.h"

#include <fstream>
#include <random>

#include "lib/formats/common/json.h"
#include "lib/formats/paddle/pickled_dict.h"
#include "lib/formats/torch/tensor_meta.h"
#include "lib/program/validate.h"
#include "lib/testing/testing.h"

namespace preflight {
namespace {

using namespace std::string_literals;

TEST(JsonTest, KeepsOrderAndDigits) {
  const std::string text = R"({"z":[1.10,-0.0,1e-320,18446744073709551616],"a":"é\n\"","m":{"t":true,"n":null}})";
  const absl::StatusOr<Json> json = Json::Parse(text);
  ASSERT_OK(json);
  EXPECT_EQ(json->Print(), text);
  EXPECT_TRUE((*json)["missing"].At(3)["deeper"].is_null());
}

TEST(JsonTest, RefusesWhatIsNotOneDocument) {
  for (const std::string& text : {R"({"a":1)"s, R"({"a":1}{})"s, "[1,]"s, "[1x]"s, "[nul]"s, std::string(9999, '[')})
    EXPECT_FALSE(Json::Parse(text).ok()) << text.substr(0, 20);
}

TEST(SympyTest, AnExpressionKeepsItsValue) {
  const auto at_seven = [](const std::string& expression) {
    return *EvaluateDim(torch_format::DimFromSympy(expression), {{"s0", 7}});
  };
  const std::string symbol = "Symbol('s0', positive=True, integer=True)";
  const std::string less_one = "Add(" + symbol + ", Integer(-1))";
  EXPECT_EQ(at_seven("Mul(Integer(2), " + less_one + ")"), 12);
  EXPECT_EQ(at_seven("Mul(Integer(4), FloorDiv(" + symbol + ", Integer(2)))"), 12);
  EXPECT_EQ(at_seven("Pow(" + less_one + ", Integer(2))"), 36);
  EXPECT_EQ(at_seven("Max(Integer(1), CeilDiv(" + symbol + ", Integer(2)))"), 4);
  EXPECT_EQ(torch_format::DimFromSympy("__import__('os')"), "?");
}

TEST(PickledDictTest, ChangesOnlyTheKeys) {
  // pickle.dumps({"w": b"abc", "b": b"d"}, protocol=3)
  const std::string head = "\x80\x03}q\x00(X"s;
  const std::string tail =
      "q\x01"
      "C\x03"
      "abcq\x02X\x01\0\0\0bq\x03"
      "C\x01"
      "dq\x04u."s;
  const InputFile file = InputFile::FromBytes("in", head + "\x01\0\0\0w"s + tail);
  const auto dict = paddle_format::PickledDict::Scan(file);
  ASSERT_OK(dict);
  EXPECT_EQ(*file.Read(dict->entries().at(0).content), "abc");
  const std::string path = MakeFolder() + "out";
  const auto output = OutputFile::Create(path);
  ASSERT_OK(dict->Write(file, {"weight", "b"}, **output));
  ASSERT_OK((*output)->Commit());
  EXPECT_EQ(ReadFile(path), head + "\x06\0\0\0weight"s + tail);
}

// A model, and the file of it that is damaged.
class DamageTest : public ::testing::TestWithParam<std::pair<std::string, std::string>> {};

TEST_P(DamageTest, IsRefusedOrGivesAProgramThatExports) {
  const auto& [model, damaged] = GetParam();
  const std::string folder = MakeFolder();
  const std::string original = ReadFile("testdata/paddle/" + damaged);
  std::ofstream(folder + model) << ReadFile("testdata/paddle/" + model);
  std::mt19937_64 random(1);
  int refused = 0;
  for (int round = 0; round < 60; ++round) {
    std::string bytes = original;
    bytes[random() % bytes.size()] = original[random() % bytes.size()];
    if (round % 10 == 0) bytes.resize(random() % bytes.size());
    std::ofstream(folder + damaged) << bytes;
    Program program;
    Findings findings;
    const Source::Format format = model.ends_with(".json") ? Source::PADDLE_PIR : Source::PADDLE_PROGRAM_DESC;
    if (!ImportProgram(*InputFile::Open(folder + model), format, 1, program, findings).ok() ||
        !ValidateProgram(program).ok()) {
      ++refused;
      continue;
    }
    EXPECT_EQ(MessageOf(ExportProgram(program, {.output_path = MakeFolder() + model}, findings)), "") << round;
  }
  EXPECT_GT(refused, 0);
  EXPECT_LT(refused, 60);
}

INSTANTIATE_TEST_SUITE_P(Paddle, DamageTest,
                         ::testing::Values(std::pair("serve.pdmodel", "serve.pdmodel"),
                                           std::pair("serve.pdmodel", "serve.pdiparams"),
                                           std::pair("train_desc.pdmodel", "train_desc.pdopt"),
                                           std::pair("train_pir.json", "train_pir.json")));

}  // namespace
}  // namespace preflight
