/* Two processes join an HCOMM channel. The client writes a message into the server's memory and
 * notifies it. With npulinkd running:
 *
 *   cc hcomm_channel.c $(pkg-config --cflags --libs npulink-cann) && ./a.out
 */

#include <acl/acl.h>
#include <hcomm/hcomm_primitives.h>
#include <hcomm/hcomm_res.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

#define CHECK(call)                                               \
  if ((call) != 0) {                                              \
    const char* cause = aclGetRecentErrMsg();                     \
    fprintf(stderr, "%s\n", cause ? cause : #call " has failed"); \
    return 1;                                                     \
  }

/* `mail` is a pipe from the server to the client: applications exchange descriptors themselves. */
static int Run(HcommSocketRole role, int mail) {
  CHECK(aclrtSetDevice(role == HCOMM_SOCKET_ROLE_SERVER ? 0 : 1));

  /* Here both ends have one address, so one description serves for both. */
  EndpointDesc description;
  EndpointDescInit(&description, 1);
  description.protocol = COMM_PROTOCOL_ROCE;
  description.loc.locType = ENDPOINT_LOC_TYPE_HOST;
  description.commAddr.type = COMM_ADDR_TYPE_IP_V4;
  inet_pton(AF_INET, "127.0.0.1", &description.commAddr.addr);
  EndpointHandle endpoint;
  CHECK(HcommEndpointCreate(&description, &endpoint));

  static char text[64];
  const CommMem memory = {COMM_MEM_TYPE_HOST, text, sizeof(text)};
  HcommMemHandle registered;
  CHECK(HcommMemReg(endpoint, "text", &memory, &registered));

  HcommChannelDesc wanted;
  HcommChannelDescInit(&wanted, 1);
  wanted.remoteEndpoint = description;
  wanted.role = role;
  wanted.channelName = "example";
  wanted.exchangeAllMems = true;
  wanted.notifyNum = 1;
  ChannelHandle channel;
  CHECK(HcommChannelCreate(endpoint, COMM_ENGINE_CPU, &wanted, 1, &channel));

  /* 1 means connecting. It ends, at the latest with HCCL_CONNECT_TIMEOUT. */
  int32_t status = 1;
  while (status == 1) CHECK(HcommChannelGetStatus(&channel, 1, &status));
  CHECK(status);

  if (role == HCOMM_SOCKET_ROLE_SERVER) {
    void* descriptor;
    uint32_t length;
    CHECK(HcommMemExport(endpoint, registered, &descriptor, &length));
    CHECK(write(mail, descriptor, length) != (ssize_t)length);
    CHECK(HcommChannelNotifyWait(channel, 0, 30));
    printf("the server got: %s\n", text);
  } else {
    char descriptor[512];
    const ssize_t length = read(mail, descriptor, sizeof(descriptor));
    CHECK(length <= 0);
    CommMem remote;
    CHECK(HcommMemImport(endpoint, descriptor, (uint32_t)length, &remote));
    snprintf(text, sizeof(text), "hello over a channel");
    CHECK(HcommWriteWithNotifyNbi(channel, remote.addr, text, sizeof(text), 0));
    CHECK(HcommChannelFence(channel));
  }

  CHECK(HcommChannelDestroy(&channel, 1));
  CHECK(HcommMemUnreg(endpoint, registered));
  CHECK(HcommEndpointDestroy(endpoint));
  return 0;
}

int main(void) {
  int mail[2];
  CHECK(pipe(mail));
  /* Before the first call: a child forked later cannot use the library. */
  const pid_t client = fork();
  CHECK(client < 0);
  close(mail[client == 0 ? 1 : 0]);
  if (client == 0) return Run(HCOMM_SOCKET_ROLE_CLIENT, mail[0]);
  CHECK(Run(HCOMM_SOCKET_ROLE_SERVER, mail[1]));
  int outcome = 0;
  return waitpid(client, &outcome, 0) != client || outcome != 0;
}
