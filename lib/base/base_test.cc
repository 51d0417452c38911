#include <csignal>
#include <filesystem>

#include "lib/base/checked.h"
#include "lib/base/checksum.h"
#include "lib/base/csv.h"
#include "lib/base/encoding.h"
#include "lib/base/last_resort.h"
#include "lib/base/output_file.h"
#include "lib/base/units.h"
#include "lib/base/wording.h"
#include "lib/testing/testing.h"

namespace preflight {
namespace {

using std::string_literals::operator""s;
using ::testing::ElementsAre;
using Cells = std::vector<std::string>;

TEST(CheckedTest, GivesNothingInsteadOfWrapping) {
  constexpr int64_t kMost = std::numeric_limits<int64_t>::max();
  EXPECT_EQ(CheckedAdd(kMost, 1), std::nullopt);
  EXPECT_EQ(CheckedMultiply(int64_t{1} << 62, 2), std::nullopt);
  EXPECT_EQ(CheckedFloorDivide(-kMost - 1, -1), std::nullopt);
  EXPECT_EQ(CheckedFloorDivide(1, 0), std::nullopt);
  EXPECT_EQ(CheckedFloorDivide(-7, 2), -4);
  EXPECT_EQ(CheckedFloorModulo(-7, 2), 1);
}

TEST(ChecksumTest, IsXxh3) { EXPECT_EQ(ChecksumOf(""), "xxh3:2d06800538d394c2"); }

TEST(UnitsTest, ReadsSizes) {
  EXPECT_EQ(*ParseBytes("4096"), 4096);
  EXPECT_EQ(*ParseBytes("80GiB"), int64_t{80} << 30);
  EXPECT_EQ(*ParseBytes("80 GB"), 80'000'000'000);
  EXPECT_EQ(*ParseBytes("1.5 kib"), 1536);
  EXPECT_EQ(*ParseBytes("0"), 0);
}

TEST(UnitsTest, RefusesWhatIsNoSizeOrCouldBeTwo) {
  EXPECT_THAT(ParseBytes("80G"), FailsWith("GiB or GB"));
  EXPECT_THAT(ParseBytes("-1"), FailsWith("is not a size"));
  EXPECT_THAT(ParseBytes("8EiB"), FailsWith("64 bits"));
}

TEST(EncodingTest, ReadsWhatWindowsWrites) {
  EXPECT_EQ(DecodeText("\xEF\xBB\xBFid")->utf8, "id");
  EXPECT_EQ(DecodeText("\xFF\xFEi\0\x64\x5C"s)->utf8, "i層");
  EXPECT_EQ(DecodeText("\xFE\xFF\0i\xD8\x3D\xDE\x42"s)->utf8, "i🙂");
  EXPECT_EQ(DecodeText("i\0d\0"s)->utf8, "id");
  EXPECT_EQ(DecodeText("a\rb\r\nc")->utf8, "a\nb\r\nc");
  EXPECT_EQ(DecodeText("caf\xE9")->utf8, "café");
  EXPECT_TRUE(DecodeText("caf\xE9")->guessed);
  EXPECT_THAT(DecodeText("\xFF\xFEi\0d"s), FailsWith("byte 4"));
}

TEST(WordingTest, SuggestsOnlyWhatIsNear) {
  EXPECT_EQ(DidYouMean("inptus", {"outputs", "inputs"}), "; did you mean \"inputs\"?");
  EXPECT_EQ(DidYouMean("batch", {"sequence", "batch_size"}), "; did you mean \"batch_size\"?");
  EXPECT_EQ(DidYouMean("zebra", {"outputs", "inputs"}), "");
  EXPECT_EQ(Quoted("層\x1b"), "\"層\\033\"");
}

TEST(CsvTest, ReadsQuotesBlankRowsAndLineNumbers) {
  CsvReader reader("a, \"b,\"\"\n\" ,c\r\n,,\n\nd\n", ',');
  Cells cells;
  ASSERT_TRUE(*reader.Next(cells));
  EXPECT_THAT(cells, ElementsAre("a", "b,\"\n", "c"));
  ASSERT_TRUE(*reader.Next(cells));
  EXPECT_THAT(cells, ElementsAre("d"));
  EXPECT_EQ(reader.line(), 5);
  EXPECT_FALSE(*reader.Next(cells));
  EXPECT_THAT(CsvReader("\n\"a", ',').Next(cells), FailsWith("line 2: a quotation mark is never closed"));
}

TEST(CsvTest, TextStaysTextAndComesBack) {
  const Cells row = {"=cmd()", "'=x", "-1", " a", "a\"b", "@", "'plain"};
  std::string csv;
  AppendCsvRow(row, csv);
  EXPECT_EQ(csv, "'=cmd(),''=x,-1,\" a\",\"a\"\"b\",'@,'plain\n");
  Cells cells;
  ASSERT_TRUE(*CsvReader(csv, ',').Next(cells));
  EXPECT_EQ(cells, row);
}

TEST(CsvTest, ReadsNumbersAsSpreadsheetsShowThem) {
  for (const char* cell : {"1024000", "+1024000", "1024000.0", "1,024,000", "1.024.000", "1 024 000", "10,24,000",
                           "1024e3", "1.024000000000000000e+06"}) {
    EXPECT_EQ(ParseCsvInteger(cell, ',').value_or(-1), 1024000) << cell;
  }
  EXPECT_EQ(*ParseCsvInteger("1,024", ','), 1024);
  EXPECT_THAT(ParseCsvInteger("1,024", ';'), FailsWith("thousands or a fraction"));
  EXPECT_THAT(ParseCsvInteger("1.000", ','), FailsWith("thousands or a fraction"));
  EXPECT_THAT(ParseCsvInteger("1.2E+09", ','), FailsWith("rounded"));
  EXPECT_THAT(ParseCsvInteger("1.5", ','), FailsWith("not a whole number"));
  EXPECT_THAT(ParseCsvInteger("99999999999999999999", ','), FailsWith("64 bits"));
}

TEST(LastResortDeathTest, ACrashThatAnInputIsToBlameForIsBadInput) {
  const auto crash = [](bool blamed) {
    InstallLastResorts("tool");
    std::optional<CrashBlame> blame;
    if (blamed) blame.emplace("it crashes on ", "Op", "n1");
    std::raise(SIGFPE);
  };
  EXPECT_EXIT(crash(true), ::testing::ExitedWithCode(2), "tool: error: it crashes on Op n1");
  EXPECT_EXIT(crash(false), ::testing::KilledBySignal(SIGFPE), "");
}

TEST(OutputFileTest, LeavesNothingUntilCommitted) {
  const std::string folder = MakeFolder();
  ASSERT_OK(WriteFile(folder + "out", "old"));
  ASSERT_OK(OutputFile::Create(folder + "out").value()->Write("new"));
  EXPECT_EQ(ReadFile(folder + "out"), "old");
  EXPECT_EQ(std::distance(std::filesystem::directory_iterator(folder), {}), 1);
}

TEST(OutputFileTest, KeepsPermissionsAndLinks) {
  namespace fs = std::filesystem;
  const std::string folder = MakeFolder();
  ASSERT_OK(WriteFile(folder + "real", "old"));
  fs::permissions(folder + "real", fs::perms::owner_all);
  fs::create_symlink("real", folder + "link");
  ASSERT_OK(WriteFile(folder + "link", "new"));
  EXPECT_EQ(ReadFile(folder + "real"), "new");
  EXPECT_TRUE(fs::is_symlink(folder + "link"));
  EXPECT_EQ(fs::status(folder + "real").permissions(), fs::perms::owner_all);
}

}  // namespace
}  // namespace preflight
