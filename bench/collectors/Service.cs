// A small JSON service: each request yields once, sorts as many objects as its argument says, and serializes twenty.
using Microsoft.AspNetCore.Builder;
using Microsoft.Extensions.Hosting;
using Microsoft.Extensions.Logging;

Offers.Count = int.Parse(args[0]);
WebApplicationBuilder builder = WebApplication.CreateBuilder();
builder.Logging.ClearProviders();
WebApplication app = builder.Build();
app.Urls.Add("http://127.0.0.1:0");
app.MapGet("/offers/{id}", Offers.Cheapest);
await app.StartAsync();
Console.WriteLine($"ready {new Uri(app.Urls.Single()).Port}");
await app.WaitForShutdownAsync();

record Offer(string Name, int Price);

static class Offers
{
    public static int Count;

    public static async Task<Offer[]> Cheapest(int id)
    {
        await Task.Yield();
        IEnumerable<Offer> offers = Enumerable.Range(0, Count).Select(n => new Offer($"offer {n}", (n * 7919 + id) % 1000));
        return offers.OrderBy(offer => offer.Price).Take(20).ToArray();
    }
}
