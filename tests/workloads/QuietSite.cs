// A web app that has answered some requests of its own, and then does nothing.
using Microsoft.AspNetCore.Builder;
using Microsoft.Extensions.Hosting;
using Microsoft.Extensions.Logging;

var builder = WebApplication.CreateBuilder();
builder.Logging.ClearProviders();
var app = builder.Build();
app.Urls.Add("http://127.0.0.1:0");
app.MapGet("/orders/{id}", (int id) => new { id });
await app.StartAsync();

var client = new HttpClient(new SocketsHttpHandler { UseProxy = false });
for (int id = 0; id < 20; id++) await client.GetStringAsync($"{app.Urls.Single()}/orders/{id}");
GC.Collect();
GC.WaitForPendingFinalizers();
Console.WriteLine("ready");
await app.WaitForShutdownAsync();
GC.KeepAlive(client);
