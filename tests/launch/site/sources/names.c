/* The secrets in a source's name, and the files that the name stands for. */
#include "clips.h"

#include "launch/site/sources/names.h"
#include "launch/site/sources/reads.h"
#include "launch/site/sources/secret.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#define COUNT(array) (sizeof(array) / sizeof *(array))

static const char *const shown_names[][2] = {
    {"rtsp://ann:hunter2@127.0.0.1:554/a", "rtsp://ann:***@127.0.0.1:554/a"},
    {"rtsp://ann:p@s/s:w@127.0.0.1/a", "rtsp://ann:***@127.0.0.1/a"},
    {"rtsp://ann:p?s#w@127.0.0.1/a?k=v", "rtsp://ann:***@127.0.0.1/a?k=***"},
    {"http://token@127.0.0.1:80/a", "http://***@127.0.0.1:80/a"},
    {"http://token:@127.0.0.1/a", "http://***@127.0.0.1/a"},
    {"http://127.0.0.1:80/v?user=ann&Any=x1&b=", "http://127.0.0.1:80/v?user=***&Any=***&***"},
    {"http://127.0.0.1/v?dG9rZW4=", "http://127.0.0.1/v?***"},
    {"http://127.0.0.1/v?p=a&b#c", "http://127.0.0.1/v?p=***&***#***"},
    {"http://127.0.0.1:80/v?pwd=x@1", "http://127.0.0.1:***"},
    {"rtsp://127.0.0.1/user=ann&password=x/y", "rtsp://127.0.0.1/user=***&password=***"},
    {"http://127.0.0.1/v;id=x?k=y", "http://127.0.0.1/v;id=***"},
    {"rtmp://127.0.0.1/live/key", "rtmp://127.0.0.1/live/***"},
    {"http://[::1]:80/a@2x.png", "http://[::1]:***@2x.png"},
    {"http://[::1]/a.png", "http://[::1]/a.png"},
    {"12:30 key=a@home.mp4", "12:30 key=a@home.mp4"},
};

START_TEST(a_shown_name_holds_no_secret) {
  char *shown = name_for_display(shown_names[_i][0]);
  ck_assert_pstr_eq(shown, shown_names[_i][1]);
  free(shown);
}
END_TEST

START_TEST(a_message_holds_no_secret) {
  char *shown = message_for_display("not 'rtsp://ann:two words@127.0.0.1/a', nor http://127.0.0.1/?k=v: no");
  ck_assert_pstr_eq(shown, "not 'rtsp://ann:***@127.0.0.1/a', nor http://127.0.0.1/?k=***: no");
  free(shown);
  char pieces[] = "no host ter2x at port 1, error 401";
  hide_secrets(pieces, "rtsp://ann:hun/ter2@127.0.0.1/a?channel=1");
  ck_assert_str_eq(pieces, "no host ****x at port *, error 401");
}
END_TEST

static const struct {
  const char *url;
  login_t login;
  const char *sent;
} logins[] = {
    {"rtsp://ann:a@b@127.0.0.1/v", LOGIN_PLAIN, NULL},
    {"rtsp://127.0.0.1/a@b", LOGIN_PLAIN, NULL},
    {"rtsp://ann:a#/?b@127.0.0.1/v", LOGIN_RESERVED, "rtsp://ann:a%23%2F%3Fb@127.0.0.1/v"},
    {"http://ann:/a@127.0.0.1/v", LOGIN_RESERVED, "http://ann:%2Fa@127.0.0.1/v"},
    {"http://127.0.0.1:80/a@b", LOGIN_DOUBTFUL, NULL},
    {"http://ann:a#b@127.0.0.1/v?to=c@d", LOGIN_UNCLEAR, NULL},
};

START_TEST(a_password_is_encoded_only_where_its_end_is_certain) {
  char *sent = url_for_login(logins[_i].url);
  ck_assert_int_eq(url_login(logins[_i].url), logins[_i].login);
  ck_assert_pstr_eq(sent, logins[_i].sent ? logins[_i].sent : logins[_i].url);
  free(sent);
}
END_TEST

static void write_text(const char *path, const char *text) {
  write_file(path, text, strlen(text));
}

static void assert_lists(const char *name, const char *expected) {
  sequence_t sequence;
  paths_t list;
  char listed[256] = "";
  ck_assert(sequence_parse(name, &sequence));
  assert_ok(sequence_list(&sequence, &list));
  for (size_t i = 0; i < list.count; i++)
    (void)snprintf(listed + strlen(listed), sizeof listed - strlen(listed), "%s ", list.paths[i] + 2);
  paths_free(&list);
  ck_assert_str_eq(listed, expected);
}

START_TEST(pictures_play_in_the_order_of_their_numbers) {
  static const char *const files[] = {"a10.png",   "a9.png",   "a100.png", "b0999.JPG", "b1000.JPG",
                                      "b0007.JPG", "._a1.png", "a.txt",    "5%1.png"};
  for (size_t i = 0; i < COUNT(files); i++)
    write_text(files[i], "");
  assert_lists(".", "5%1.png a9.png a10.png a100.png b0007.JPG b0999.JPG b1000.JPG ");
  assert_lists("a%d.png", "a9.png a10.png a100.png ");
  assert_lists("a%02d.png", "a10.png a100.png ");
  assert_lists("b%04d.JPG", "b0007.JPG b0999.JPG b1000.JPG ");
  assert_lists("5%%%d.png", "5%1.png ");
  sequence_t sequence;
  write_text("a%d.png", "");
  ck_assert(!sequence_parse("a%d.png", &sequence) && !sequence_parse("a%s.png", &sequence));
}
END_TEST

static const struct {
  const char *name;
  const char *path;
  bool reads;
} readings[] = {
    {"in/a.ts", "in/../in/a.ts", true},
    {"in/a.ts", "hard.ts", true},
    {"file:in/a.ts", "soft.ts", true},
    {"dangling", "in/later.ts", true},
    {"in/a.ts", "in/b.ts", false},
    {"in", "in/new.png", true},
    {"in", "aside.png", true},
    {"in", "in/summary.json", false},
    {"in/%03d.png", "in/042.png", true},
    {"in/%03d.png", "in/42.png", false},
    {"in/%03d.png", "042.png", false},
    {"in/all.m3u8", "hard.ts", true},
    {"in/all.m3u8", "in/first.mp4", true},
    {"in/all.m3u8", "in/b.ts", false},
    {"in/list.txt", "in/it's here.ts", true},
    {"in/list.txt", "in/a.ts", true},
    {"concat:in/b.ts|in/a.ts", "hard.ts", true},
    {"fifo", "in/a.ts", false},
    {"http://127.0.0.1/in/a.ts", "in/a.ts", false},
    {NULL, "in/a.ts", false},
};

START_TEST(a_source_reads_a_file_by_any_name) {
  ck_assert(mkdir("in", 0700) == 0 && mkfifo("fifo", 0600) == 0);
  write_text("in/a.ts", "a");
  write_text("aside.png", "");
  write_text("in/all.m3u8", "#EXTM3U\r\n./all.m3u8\r\n../in/part.m3u8\r\n../fifo\r\n");
  write_text("in/part.m3u8", "#EXTM3U\n#EXT-X-MAP:URI=\"first.mp4\"\n#b.ts\nall.m3u8\na.ts");
  write_text("in/list.txt", "ffconcat version 1.0\nfile 'it'\\''s here.ts'\n file part.m3u8\n");
  ck_assert(link("in/a.ts", "hard.ts") == 0 && symlink("in/a.ts", "soft.ts") == 0);
  ck_assert(symlink("in/later.ts", "dangling") == 0 && symlink("../aside.png", "in/linked.png") == 0);
  ck_assert_int_eq(source_will_read(readings[_i].name, readings[_i].path), readings[_i].reads);
}
END_TEST

Suite *test_suite(void) {
  Suite *suite = suite_create("video names");
  TCase *cases = scratch_case("names");
  tcase_add_loop_test(cases, a_shown_name_holds_no_secret, 0, COUNT(shown_names));
  tcase_add_test(cases, a_message_holds_no_secret);
  tcase_add_loop_test(cases, a_password_is_encoded_only_where_its_end_is_certain, 0, COUNT(logins));
  tcase_add_test(cases, pictures_play_in_the_order_of_their_numbers);
  tcase_add_loop_test(cases, a_source_reads_a_file_by_any_name, 0, COUNT(readings));
  suite_add_tcase(suite, cases);
  return suite;
}
